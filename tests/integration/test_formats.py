"""Zarr, netCDF-3 and HDF5's filters give the values that their own libraries wrote, or a message."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io

from faults import training
from harness import ROOT
from imports import section
from jobs import job
from previews import attempt_preview, data_of, preview

WEATHER = ("weather4.nc", "weather3.nc", "weather2.zarr", "weather3.zarr")


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    fetched = ROOT / "build-writers" / "installed"
    python = fetched.parent / "bin" / "python" if fetched.exists() else sys.executable
    if not fetched.exists():
        for module in ("zarr", "xarray", "netCDF4", "hdf5plugin"):
            pytest.importorskip(module, reason=f"{module} is missing: run tests/fetch-format-writers.sh")
    folder = tmp_path_factory.mktemp("formats")
    subprocess.run([python, Path(__file__).with_name("format_writers.py")], cwd=folder, check=True, timeout=300)
    return folder


def read(tutti, path, fields, **keys):
    return preview(tutti, data_of([], train=str(path), **keys) | {"fields": fields})


def copy_of(tutti, written, store, *arrays):
    """With only these arrays."""
    others = {each.name for each in (written / store).iterdir() if each.is_dir()} - set(arrays)
    return Path(shutil.copytree(written / store, tutti.folder / "a.zarr", ignore=lambda *_: others))


def assert_refused(tutti, path, dataset, *facts):
    attempt_preview(tutti, data_of([dataset], train=str(path))).assert_error(path.name, dataset, *facts)


@pytest.mark.parametrize(
    "name", ["filters.h5", "v2.zarr", "v3.zarr", "classic.nc", "offset.nc", "cdf5.nc", "lone.nc", "long.nc"]
)
def test_values_are_those_that_were_written(tutti, written, name):
    expected = dict(np.load(written / f"{name}.npz"))
    fields = {key: {"dataset": key} for key in expected}
    for key in [key for key, values in expected.items() if values.ndim == 3][-2:]:
        fields[f"{key}_part"], expected[f"{key}_part"] = (
            {"dataset": key, "select": "1:, 2::2"},
            expected[key][:, 1:, 2::2],
        )
    got = read(tutti, written / name, fields)
    assert [key for key, values in expected.items() if not np.array_equal(got[key], values.astype("f4"))] == []


@pytest.mark.parametrize("name", ["v2.zarr", "v3.zarr", "cdf5.nc"])
def test_texts_and_members(tutti, written, name):
    fields = {"words": {"dataset": "words", "classes": ["Zürich", "a", "𝛽 decay"]}}
    words = np.arange(23) % 3
    if name.endswith(".zarr"):
        fields |= {"wide": fields["words"] | {"dataset": "wide_words"}, "p": {"dataset": "records", "field": "p"}}
        words[16:] = 1  # the fill value, in chunks that were left out
    got = read(tutti, written / name, fields)
    assert got["words"].tolist() == got.get("wide", words).tolist() == words.tolist()
    assert "p" not in fields or np.array_equal(got["p"], np.arange(23) / -2)


def test_an_array_is_a_store_too(tutti, written):
    got = read(tutti, written / "v3.zarr" / "shards", {"x": {"dataset": "/"}})
    np.testing.assert_array_equal(got["x"], np.load(written / "v3.zarr.npz")["shards"])
    assert read(tutti, written / "v2.zarr", {"x": {"dataset": "one"}}, samples="files")["x"].tolist() == [2.5]


@pytest.mark.parametrize("name", WEATHER)
def test_xarrays_packing_and_gaps(tutti, written, name):
    expected = np.load(written / "weather.npz")
    fields = {key: {"dataset": key, "fill": 5, "mean": 0, "std": 1} for key in ("t2m", "sst")}
    got = read(tutti, written / name, fields | {"z": {"dataset": "z"}})
    for key, values in expected.items():
        np.testing.assert_allclose(got[key], np.nan_to_num(values, nan=5), rtol=1e-6)


@pytest.mark.parametrize("name", ["dates2.zarr", "dates3.zarr", "ages.zarr"])
def test_a_duration_that_is_not_a_time_is_missing(tutti, written, name):
    assert read(tutti, written / name, {"age": {"dataset": "age", "fill": 2}})["age"].tolist() == [1, 2, 3]


def test_a_mark_is_rounded_as_the_values_were(tutti):
    with h5py.File(tutti.folder / "a.h5", "w") as file:
        file["x"] = np.array([1, -9999, 3], "f2")
        file["x"].attrs["missing_value"] = -9999.0
    assert read(tutti, "a.h5", {"x": {"dataset": "x", "fill": 2}})["x"].tolist() == [1, 2, 3]


def test_inspect_lists_an_array_that_xarray_named(tutti, written):
    assert section(tutti("inspect", written / "unnamed.zarr"))["input"]["dataset"] == "__xarray_dataarray_variable__"


def test_inspect_tells_temperature_from_time(tutti):
    with h5py.File(tutti.folder / "a.h5", "w") as file:
        file.update({"time": np.arange(54.0), "t": FLOW[:, :, 0, 0, 0].ravel(), "p": FLOW[:, :, 0, 0, 1].ravel()})
    assert section(tutti("inspect", "a.h5"))["fields"]["target"]["dataset"] == ["p", "t"]


def assert_trains(tutti, text):
    shape = re.search(r"the last layer gives (\d+) values, of shape (\[.*\])", text)
    rest = f"model: [flatten, linear: {{units: {shape[1]}}}, reshape: {{shape: {shape[2]}}}]\nloss: mse\n"
    tutti.write(
        "job.yaml", text[text.index("\ndata:\n") :] + rest + "optimizer: {type: sgd, lr: 0.001}\ntrain: {epochs: 1}\n"
    )
    tutti("train", "job.yaml").assert_done()


@pytest.mark.parametrize("name", WEATHER)
def test_inspect_proposes_a_forecast(tutti, written, name):
    result = tutti("inspect", written / name)
    data = section(result)
    assert "[40, 3, 4, 6] (time, level, lat, lon)" in result.stdout
    assert "2017-12-24 to 2018-01-02T18:00:00" in result.stdout
    assert "# terrain: {dataset: terrain, constant: true}" in result.stdout
    assert (
        str(data["train"]["where"]["time"]["below"]) == str(data["validation"]["where"]["time"]["from"]) == "2018-01-01"
    )
    assert [(field["dataset"], field["steps"]) for field in data["fields"].values()] == [
        (["sst", "t2m", "z"], [-1, 0]),
        (["sst", "t2m", "z"], 1),
    ]
    assert_trains(tutti, result.stdout)


FLOW = np.random.default_rng(0).normal(size=(6, 9, 8, 7, 2))
SIMULATIONS = {
    "rows": {"tensor": FLOW[..., 0, 0], "t-coordinate": np.arange(10) / 10, "x-coordinate": np.arange(8) / 8},
    "groups": {
        f"{index:04}/{name}": values
        for index, run in enumerate(FLOW)
        for name, values in (("data", run[index:]), ("grid/t", np.arange(index, 9) / 3), ("grid/y", np.arange(7) / 3))
    },
}


@pytest.mark.parametrize("name", SIMULATIONS)
def test_inspect_finds_trajectories(tutti, name):
    with h5py.File(tutti.folder / "a.h5", "w") as file:
        file.update(SIMULATIONS[name])
    result = tutti("inspect", "a.h5")
    assert section(result)["fields"]["input"]["step_axis"] == 0
    assert section(result)["fields"]["input"]["shape"] == {"rows": [2, 8], "groups": [4, 8, 7]}[name]
    assert_trains(tutti, result.stdout)


def test_inspect_splits_labelled_events_by_date(tutti):
    with h5py.File(tutti.folder / "a.h5", "w") as file:
        file.update({"x": FLOW.reshape(54, -1), "label": np.arange(54) % 2, "time": np.arange(54) * 10})
        file["time"].attrs["units"] = "days since 2017-01-01"
    data = section(tutti("inspect", "a.h5"))
    assert (data["target"]["dataset"], str(data["validation"]["where"]["time"]["from"])) == ("label", "2018-01-01")


def test_inspect_takes_all_the_columns_of_a_pandas_table(tutti):
    """As PyTables stores it: with booleans of one bit, and search trees."""
    members = {"index": h5py.h5t.STD_I64LE, "a": h5py.h5t.IEEE_F64LE, "b": h5py.h5t.IEEE_F64LE}
    members["label"] = h5py.h5t.STD_B8LE.copy()
    row = h5py.h5t.create(h5py.h5t.COMPOUND, 25)
    for place, (name, member) in enumerate(members.items()):
        row.insert(name.encode(), 8 * place, member)
    # h5py cannot set a bit field's precision, which is the last two bytes of its description.
    row = h5py.h5t.decode(row.encode()[:-2] + b"\x01\x00")
    values = np.array([(n, n / 4, -n / 8, n % 2) for n in range(12)], "i8,f8,f8,u1")
    with h5py.File(tutti.folder / "a.h5", "w") as file:
        table = h5py.h5d.create(file.id, b"table", row, h5py.h5s.create_simple((12,)))
        table.write(h5py.h5s.ALL, h5py.h5s.ALL, values, row)
        file["_i_table/a/sorted"] = np.arange(12.0)
        file["_i_table"].attrs["CLASS"] = "TINDEX"
    result = tutti("inspect", "a.h5")
    assert "sorted" not in result.stdout
    assert section(result)["input"]["field"] == ["a", "b"]
    assert preview(tutti, section(result) | {"shuffle": False})["target"].tolist() == [0, 1] * 6


@pytest.mark.parametrize(("axes", "samples"), [(("n", "y", "x"), 9), (("y", "x"), 1)])
def test_inspect_joins_the_bands_of_a_map(tutti, axes, samples):
    bands = FLOW[:3, :samples, ..., 0].reshape(3, *FLOW.shape[4 - len(axes) : 4])
    with scipy.io.netcdf_file(tutti.folder / "a.nc", "w") as file:
        for name, length in zip(axes, bands.shape[1:], strict=True):
            file.createDimension(name, length)
        for name, values in zip(("nir", "red", "target"), bands, strict=True):
            file.createVariable(name, "f8", axes)[:] = values
    got = preview(tutti, section(tutti("inspect", "a.nc")))
    assert (got["input"].shape, got["target"].shape) == ((samples, 2, 8, 7), (samples, 1, 8, 7))


def test_inspect_pads_ragged_rows(tutti):
    track = np.dtype([("pt", "f4"), ("eta", "f8")])
    with h5py.File(tutti.folder / "a.h5", "w") as file:
        file["label"] = np.arange(12) % 2
        tracks = file.create_dataset("tracks", (12,), h5py.vlen_dtype(track))
        for row in range(1, 12):
            tracks[row] = np.array([(row, -index) for index in range(1 + row % 5)], track)
    data = section(tutti("inspect", "a.h5"))
    assert (data["input"]["field"], data["input"]["pad_to"]) == (["pt", "eta"], 5)
    assert preview(tutti, data)["input"].shape == (12, 5, 2)


@pytest.mark.parametrize(
    ("cut", "key", "shape"), [(np.s_[:, 0, 0], "pad_to", (6, 9, 2)), (np.s_[..., 0], "patches", (6, 1, 4, 8, 7))]
)
def test_inspect_takes_groups_of_unequal_size(tutti, cut, key, shape):
    with h5py.File(tutti.folder / "a.h5", "w") as file:
        for index, run in enumerate(FLOW):
            file.update({f"{index}/x": run[index:][cut], f"{index}/label": index % 2})
    result = tutti("inspect", "a.h5")
    assert key in result.stdout
    assert preview(tutti, section(result))["input"].shape == shape


def dates_in(result):
    return {name: dates for name, *dates in re.findall(r"^(\w+) .*  (\S+) to (\S+)", result.assert_done().stdout, re.M)}


def test_calendars_agree_with_cftime(tutti, written):
    expected = json.loads((written / "times.json").read_text())
    expected = {name: [each.removesuffix("T00:00:00") for each in dates] for name, dates in expected.items()}
    assert dates_in(tutti("inspect", written / "times.nc")) == expected
    for version in (2, 3):
        dates = dates_in(tutti("inspect", written / f"dates{version}.zarr"))
        assert dates["when"] == ["1969-12-31T23:59:59", "2200-01-01T06:00:00.000001"]


def test_times_lose_their_rounding_errors(tutti):
    with h5py.File(tutti.folder / "a.h5", "w") as file:
        for name, dtype in (("single", "f4"), ("double", "f8")):
            file[name] = (60_000 + np.array([1, 23]) / 24).astype(dtype)
            file[name].attrs["units"] = "days since 1850-01-01"
        file["months"] = [1, 13]
        file["months"].attrs["units"] = "months since 2019-01-31"
    hours = ["2014-04-11T01:00:00", "2014-04-11T23:00:00"]
    assert dates_in(tutti("inspect", "a.h5")) == {
        "single": hours,
        "double": hours,
        "months": ["2019-02-28", "2020-02-29"],
    }


@pytest.mark.parametrize(
    ("units", "calendar", "fact"),
    [
        ("days since 2000-01-01", "martian", "martian"),
        ("moons since 2000-01-01", "standard", "moons"),
        ("days since 2000-02-29", "noleap", "2000-02-29"),
        ("days since 1582-10-10", "standard", "1582-10-10"),
    ],
)
def test_times_that_cannot_be_read(tutti, units, calendar, fact):
    with h5py.File(tutti.folder / "a.h5", "w") as file:
        file.update({"x": np.arange(8.0), "time": np.arange(8)})
        file["time"].attrs.update(units=units, calendar=calendar)
    data = data_of(["x"], train={"files": "a.h5", "where": {"time": {"from": "2000-01-03"}}})
    attempt_preview(tutti, data).assert_error("a.h5", "time", fact)


@pytest.mark.parametrize("date", ["01/02/2018", "01-02-2018", "1/2/18", "2018-032", "2018-01-011"])
def test_a_date_in_another_order_is_refused(tutti, date):
    with h5py.File(tutti.folder / "a.h5", "w") as file:
        file.update({"x": np.arange(8.0), "time": np.arange(8), "other": np.arange(8)})
        file["time"].attrs["units"], file["other"].attrs["units"] = "days since 2018-03-01", f"days since {date}"
    for name, bound in (("time", date), ("other", "0001-01-01")):
        data = data_of(["x"], train={"files": "a.h5", "where": {name: {"from": bound}}})
        attempt_preview(tutti, data).assert_error("a.h5", name, date)


def test_windows_cross_months_in_cdos_absolute_time(tutti):
    with h5py.File(tutti.folder / "a.h5", "w") as file:
        file.update({"x": np.arange(5.0), "time": [20180131.25, 20180131.75, 20180201.25, 20180201.75, 20180202.25]})
        file["time"].attrs["units"] = "day as %Y%m%d.%f"
    data = data_of([], train={"files": "a.h5", "where": {"time": {"from": "2018-01-31 18:00"}}})
    assert preview(tutti, data | {"fields": {"x": {"dataset": "x", "steps": [0, 1]}}})["x"][:, 0].tolist() == [1, 2, 3]


def test_windows_see_a_gap_in_wrfs_times(tutti):
    hours = [0, 1, 2, 4, 5]
    with scipy.io.netcdf_file(tutti.folder / "a.nc", "w") as file:
        file.createDimension("Time", None)
        file.createDimension("DateStrLen", 19)
        file.createVariable("T2", "f4", ("Time",))[:] = hours
        file.createVariable("Times", "c", ("Time", "DateStrLen"))[:] = [list(f"2018-01-01_0{n}:00:00") for n in hours]
    assert read(tutti, "a.nc", {"x": {"dataset": "T2", "steps": [0, 1]}})["x"].tolist() == [[0, 1], [1, 2], [4, 5]]


def test_inspect_takes_the_siblings_of_a_store_with_a_slash(tutti, written):
    copy = copy_of(tutti, written, "weather2.zarr", "z", "time").rename(tutti.folder / "day1.zarr")
    setting(shape=[1, 3, 4, 6])(copy / "z/.zarray")
    setting(shape=[1])(copy / "time/.zarray")
    assert section(tutti("inspect", "day1.zarr/"))["train"] == "day*.zarr"


def flip_middle(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 0x55
    path.write_bytes(content)


def halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def break_link(path):
    path.unlink()
    path.symlink_to("not-fetched")


def setting(**keys):
    return lambda path: path.write_text(json.dumps(json.loads(path.read_text()) | keys))


# As netCDF's library and older releases of zarr-python write them.
QUIRKS = {
    "own-size": ("shuffle", setting(filters=[{"id": "shuffle", "elementsize": 0}])),
    "size-as-text": ("shuffle", setting(filters=[{"id": "shuffle", "elementsize": "4"}])),
    "folders-unsaid": ("folders", setting(dimension_separator=None)),
    "folders-only-said": ("default", setting(dimension_separator="/")),
}


@pytest.mark.parametrize("name", QUIRKS)
def test_the_metadata_of_other_writers(tutti, written, name):
    dataset, change = QUIRKS[name]
    copy = copy_of(tutti, written, "v2.zarr", dataset)
    change(copy / dataset / ".zarray")
    got = read(tutti, copy, {"x": {"dataset": dataset}})
    np.testing.assert_array_equal(got["x"], np.load(written / "v2.zarr.npz")[dataset])


@pytest.mark.parametrize(
    ("dataset", "change"),
    [("default", lambda path: path.touch()), ("shards", lambda path: path.touch()), ("default", Path.unlink)],
    ids=["chunk", "shard", "removed"],
)
def test_a_chunk_that_changes_while_it_is_streamed_stops_the_job(tutti, written, dataset, change):
    copy = copy_of(tutti, written, "v3.zarr", dataset)
    fields = {"input": {"dataset": dataset, "select": "0"}, "target": {"dataset": dataset, "select": "1, 0:1"}}
    data = fields | {"train": "a.zarr", "memory": "4KiB", "batch_size": 4}
    config = job(data, model=[{"linear": {"units": 1}}], loss="mse", train={"epochs": 10**6})
    with training(tutti, config | {"optimizer": {"type": "sgd", "lr": 1e-9}}, 1) as process:
        change(copy / dataset / "c/0/0/0")
        tutti.finish(process).assert_error("a.zarr", dataset, "changed")


def test_a_chunk_from_the_future_has_not_changed(tutti, written):
    copy = copy_of(tutti, written, "v3.zarr", "default")
    os.utime(copy / "default/c/0/0/0", (time.time() + 3600,) * 2)
    assert len(read(tutti, copy, {"x": {"dataset": "default"}})["x"]) == 23


DAMAGE = {
    "short-chunk": ("v2.zarr", "blosc/0.0.0", halve, "decompress"),
    "short-plain-chunk": ("v3.zarr", "none/c/0/0/0", halve, "size"),
    "empty-chunk": ("v3.zarr", "default/c/0/0/0", lambda path: path.write_bytes(b""), "empty"),
    "checksum": ("v3.zarr", "checked/c/0/0/0", flip_middle, "checksum"),
    "short-shard": ("v3.zarr", "shards/c/0/0/0", halve, "index"),
    "broken-link": ("v2.zarr", "gzip/0.0.0", break_link, "link"),
    "short-metadata": ("v3.zarr", "default/zarr.json", halve, "JSON"),
    "short-attributes": ("v2.zarr", "default/.zattrs", lambda path: path.write_text("{"), ".zattrs"),
    "lost-metadata": ("v2.zarr", "default/.zarray", Path.unlink, ".zarray"),
    "no-chunks": ("v2.zarr", "default/.zarray", setting(chunks=[0, 1, 1]), "chunks"),
    "fewer-axes": ("v2.zarr", "default/.zarray", setting(chunks=[5]), "axes"),
    "huge": ("v2.zarr", "default/.zarray", setting(shape=[2**40] * 3), "2^46"),
    "other-type": ("v2.zarr", "default/.zarray", setting(dtype="<i2"), "chunk"),
    "complex": ("v3.zarr", "default/zarr.json", setting(data_type="complex64"), "complex64"),
    "unknown-codec": ("v2.zarr", "default/.zarray", setting(compressor={"id": "zfpy"}), "zfpy"),
    "pickle": ("v2.zarr", "words/.zarray", setting(filters=[{"id": "pickle"}]), "pickle"),
    "unknown-grid": ("v3.zarr", "default/zarr.json", setting(chunk_grid={"name": "rectilinear"}), "rectilinear"),
    "extension": (
        "v3.zarr",
        "default/zarr.json",
        setting(storage_transformers=[{"name": "x"}]),
        "storage_transformers",
    ),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_a_damaged_store_is_refused(tutti, written, name):
    store, file, damage, fact = DAMAGE[name]
    dataset = file.split("/")[0]
    copy = copy_of(tutti, written, store, dataset)
    damage(copy / file)
    assert_refused(tutti, copy, dataset, fact)


def test_a_wrong_name_or_folder(tutti, written):
    assert_refused(tutti, written / "v3.zarr", "shard", "shards")
    assert_refused(tutti, written / "classic.nc", "letters", "dimension")
    attempt_preview(tutti, data_of(["x"], train=str(written))).assert_error("folder", "Zarr")


def test_a_short_netcdf_3_file_is_refused(tutti, written):
    whole = (written / "offset.nc").read_bytes()
    tutti.write("a.nc", whole[:-40])
    assert_refused(tutti, tutti.folder / "a.nc", "a", "cut short")
    tutti.write("a.nc", whole[:100])
    tutti("inspect", "a.nc").assert_error("a.nc", "header")


def test_records_that_scipy_wrote_over_are_refused(tutti):
    with scipy.io.netcdf_file(tutti.folder / "a.nc", "w") as file:
        file.createDimension("n", None)
        file.createVariable("x", "f4", ("n",))[:] = np.arange(8)
        file.createVariable("height", "f4", ())[...] = 99
    with scipy.io.netcdf_file(tutti.folder / "a.nc", mmap=False) as file:
        if 99 not in file.variables["x"][:]:
            pytest.skip("this SciPy writes such a file well")
    attempt_preview(tutti, data_of(["x"], train="a.nc")).assert_error("a.nc", "height", "SciPy")


def test_random_damage_to_filtered_chunks_never_crashes(tutti, written):
    content = np.fromfile(written / "filters.h5", np.uint8)
    random = np.random.default_rng(0)
    with h5py.File(written / "filters.h5") as file:
        chunks = [each.id.get_chunk_info(0) for each in file.values() if each.chunks]
    for _ in range(3):
        damaged = content.copy()
        for chunk in chunks:
            damaged[chunk.byte_offset + random.integers(0, min(chunk.size, 250), 4)] = random.integers(0, 256, 4)
        tutti.write("a.h5", damaged.tobytes())
        assert "cannot be read" in tutti("inspect", "a.h5").assert_done().stdout

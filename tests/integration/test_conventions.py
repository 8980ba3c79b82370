"""Files mean what their makers meant: by netCDF's and MATLAB's conventions, and where nothing was written."""

import gzip
import io

import h5py
import numpy as np
import pytest

from imports import section
from jobs import job
from netcdf import DEFAULT_FILLS, write_netcdf
from trained import FROZEN, predict
from weights import assert_same_bits

ROWS, WIDTH, FILL = 12, 4, 7
X = np.random.default_rng(0).integers(10, 100, (ROWS, WIDTH))
Y = np.arange(ROWS) % 3
BIRDS = np.array([b"crane", b"heron", b"plover"])[Y]
NAN = np.nan


def identity(tutti, source=None, **data):
    """A run whose model hands on its input."""
    fields = {"train": "in.h5", "input": {"dataset": "x"} | (source or {}), "target": {"dataset": "x", "fill": 0}}
    model = ["flatten", {"linear": {"units": WIDTH, "bias": False}}]
    init = tutti.write_weights({"1.weight": np.eye(WIDTH)})
    return job(fields | data, model=model, init=init, loss="mse", optimizer=FROZEN, train={"epochs": 1})


def assert_reads_as(tutti, expected, *facts):
    """NaN stands for what is missing, which without `fill` is refused with these facts."""
    is_missing = np.isnan(expected)
    output = tutti.train(identity(tutti, {"fill": FILL} if is_missing.any() else None)).output
    for memory in ("1GiB", "100B"):
        seen = predict(tutti, output, "--set", f"data.memory={memory}", data=["in.h5"])
        assert seen == pytest.approx(np.where(is_missing, FILL, expected), rel=1e-6)
    if is_missing.any():
        row = is_missing.any(1).argmax()
        tutti.attempt(identity(tutti)).assert_error("in.h5", f"row {row}", "data.input.fill", *facts)


def with_row(values, row):
    return np.vstack([values[:5], row, values[6:]])


# The type, its attributes, one row as it is stored, and what that row means.
ATTRIBUTES = {
    "default-float": ("f4", {}, [DEFAULT_FILLS["f4"], 1, 2, 3], [NAN, 1, 2, 3]),
    "default-short": ("i2", {"scale_factor": 0.5}, [-32767, -32768, 2, 4], [NAN, -16384, 1, 2]),
    "default-int": ("i4", {}, [-2147483647, 1, 2, 3], [NAN, 1, 2, 3]),
    "default-unsigned": ("u2", {}, [65535, 65534, 2, 3], [NAN, 65534, 2, 3]),
    "no-default-byte": ("u1", {}, [255, 1, 2, 3], [255, 1, 2, 3]),
    "own-fill": ("i2", {"_FillValue": np.int16(1)}, [-32767, 1, 2, 3], [-32767, NAN, 2, 3]),
    "unsigned": ("i1", {"_Unsigned": "true"}, [-128, -1, 2, 3], [128, 255, 2, 3]),
    "not-unsigned": ("i1", {"_Unsigned": "false"}, [-128, -1, 2, 3], [-128, -1, 2, 3]),
    "unsigned-marks": (
        ">i2",
        {"_Unsigned": np.bytes_("True"), "_FillValue": np.int16(-1), "valid_range": np.int16([1, -6])},
        [-1, -5, -6, -32767],
        [NAN, NAN, 65530, 32769],
    ),
    "unsigned-by-range": ("i1", {"valid_range": np.int16([0, 250])}, [-128, -1, 2, 3], [128, NAN, 2, 3]),
    "range": ("f4", {"valid_range": [0.1, 100.1]}, [0.1, 100.1, 0.09, 101], [0.1, 100.1, NAN, NAN]),
    "least": ("i2", {"valid_min": np.int16(4), "scale_factor": 0.5}, [3, 4, 6, 30000], [NAN, 2, 3, 15000]),
    "unpacked-range": ("i2", {"valid_range": [4.5, 60], "scale_factor": 0.5}, [8, 9, 120, 121], [NAN, 4.5, 60, NAN]),
    "text-mark": ("f4", {"missing_value": "-999.9f"}, [-999.9, 1, 2, 3], [NAN, 1, 2, 3]),
    "text-marks": ("i2", {"missing_value": np.bytes_("-1, -2 (no data)")}, [-1, -2, -3, 3], [NAN, NAN, -3, 3]),
    "many-marks": ("i2", {"missing_value": -np.arange(40)}, [-39, -40, 2, 3], [NAN, -40, 2, 3]),
}


@pytest.mark.parametrize("name", ATTRIBUTES)
def test_netcdf_attributes(tutti, name):
    kind, attributes, stored, meant = ATTRIBUTES[name]
    write_netcdf(tutti.folder / "in.h5", {"x": (with_row(X, stored).astype(kind), "record band", attributes)})
    assert_reads_as(tutti, with_row(X * attributes.get("scale_factor", 1), meant))
    assert section(tutti("inspect", "in.h5"))["input"].get("fill") == ("mean" if np.isnan(meant).any() else None)


def test_a_default_fill_is_a_number_outside_netcdf(tutti):
    with h5py.File(tutti.folder / "in.h5", "w") as file:
        file["x"] = with_row(X, [-32767] * WIDTH).astype("i2")
    assert_reads_as(tutti, with_row(X, [-32767] * WIDTH))


@pytest.mark.parametrize("attributes", [{"missing_value": "-999,9"}, {"valid_range": [5]}, {"valid_range": [5, 1]}])
def test_attributes_that_mean_nothing_clear(tutti, attributes):
    write_netcdf(tutti.folder / "in.h5", {"x": (X, "record band", attributes)})
    tutti.attempt(identity(tutti)).assert_error("in.h5", *attributes)


@pytest.mark.parametrize("storage", [{"chunks": (1, 1)}, {"chunks": (5, 1), "scaleoffset": 0}], ids=str)
@pytest.mark.parametrize("written", [0, 7])
def test_records_that_a_variable_lacks_are_missing(tutti, storage, written):
    write_netcdf(
        tutti.folder / "in.h5", {"x": (X[:written].astype("u1"), "time band"), "z": (X, "time band")}, **storage
    )
    assert_reads_as(tutti, np.vstack([X[:written], np.full((ROWS - written, WIDTH), NAN)]), "never written")


def test_a_dimension_is_no_variable(tutti):
    write_netcdf(tutti.folder / "in.h5", {"x": (X, "record x")})
    assert_reads_as(tutti, X)
    tutti.attempt(identity(tutti, {"dataset": "record"})).assert_error("record", "dimension")


@pytest.mark.parametrize("chunks", [(5, 2), (5, 4)])
def test_letters_spell_labels(tutti, chunks):
    tutti.write_data(X, BIRDS)
    expected = tutti.train(job({"input": {"dataset": "features", "std": 50}}))
    for part, rows, length in (("a", slice(5), 6), ("b", slice(5, None), 9)):
        letters = BIRDS[rows].astype(f"S{length}").view("S1").reshape(-1, length)
        variables = {"features": (X[rows], "time band"), "labels": (letters, "time letter")}
        write_netcdf(tutti.folder / f"{part}.nc", variables, chunks=chunks)
    run = tutti.train(job({"train": "?.nc", "input": {"dataset": "features", "std": 50}}))
    assert run.run_file["data"]["target"]["classes"] == ["crane", "heron", "plover"]
    assert_same_bits(run.weights, expected.weights)
    assert "gives 3 classes" in tutti("inspect", "b.nc").stdout


def test_a_label_that_marks_a_missing_one_is_no_class(tutti):
    write_netcdf(
        tutti.folder / "train.h5", {"features": (X, "n band"), "labels": (BIRDS, "n", {"_FillValue": "heron"})}
    )
    tutti.attempt(job()).assert_error("row 1", "heron", "data.target.fill")
    run = tutti.train(job({"target": {"dataset": "labels", "fill": 0}}))
    assert run.run_file["data"]["target"]["classes"] == ["crane", "plover"]


def test_dimensions_in_another_order_are_refused_wherever_they_meet(tutti):
    maps = X.reshape(ROWS, 2, 2)
    write_netcdf(tutti.folder / "in.h5", {"x": (maps, "time lat lon"), "turned": (maps, "time lon lat")})
    write_netcdf(tutti.folder / "turned.nc", {"x": (maps, "t lon lat")})
    write_netcdf(tutti.folder / "renamed.nc", {"x": (maps, "t lat longitude")})
    facts = ("turned.nc", "lon, lat", "lat, lon")
    tutti.attempt(identity(tutti, train=["in.h5", "turned.nc"]), ranks=2).assert_error(*facts)
    tutti.attempt(identity(tutti, validation="turned.nc")).assert_error(*facts)
    tutti.attempt(identity(tutti, target={"dataset": "turned"})).assert_error("lon, lat", "transpose")
    config = identity(tutti, train=["in.h5", "renamed.nc"]) | {"output": "kept"}
    tutti.train(config)
    tutti("predict", "kept", "--data", "turned.nc", "--out", "p.h5").assert_error(*facts)
    assert tutti.train(config | {"train": {"epochs": 2}}).column("iteration")[-1] == 6


@pytest.mark.parametrize("kind", ["u1", "f4"])
@pytest.mark.parametrize("storage", [{}, {"compression": "gzip"}, {"scaleoffset": 0}], ids=str)
def test_chunks_that_were_never_written_are_missing(tutti, kind, storage):
    is_written = np.kron(np.random.default_rng(1).random((4, 2)) < 0.6, np.ones((3, 2), bool))
    with h5py.File(tutti.folder / "in.h5", "w") as file:
        dataset = file.create_dataset("x", X.shape, kind, chunks=(3, 2), **storage)
        for row, column in np.argwhere(is_written):
            dataset[row, column] = X[row, column]
    assert_reads_as(tutti, np.where(is_written, X, NAN), "never written")
    assert "never written" in tutti("inspect", "in.h5").stdout


@pytest.mark.parametrize("chunks", [None, (3, 2)])
@pytest.mark.parametrize("fill", [None, 0, 5])
def test_a_fill_value_that_the_writer_chose_is_a_value(tutti, chunks, fill):
    with h5py.File(tutti.folder / "in.h5", "w") as file:
        file.create_dataset("x", X.shape, "f4", chunks=chunks, fillvalue=fill)
    assert_reads_as(tutti, np.full(X.shape, NAN if fill is None else fill), "never written")


@pytest.mark.parametrize("fill", [None, 5])
def test_a_virtual_dataset_with_a_gap(tutti, fill):
    layout = h5py.VirtualLayout(X.shape, X.dtype)
    layout[:8] = h5py.VirtualSource(".", "part", X[:8].shape)
    with h5py.File(tutti.folder / "in.h5", "w") as file:
        file["part"] = X[:8]
        file.create_virtual_dataset("x", layout, fillvalue=fill)
    if fill is None:
        tutti.attempt(identity(tutti)).assert_error("in.h5", "no source")
    else:
        assert_reads_as(tutti, np.vstack([X[:8], np.full((4, WIDTH), fill)]))


@pytest.mark.parametrize("axis", [0, -1])
def test_fill_mean_is_each_channels_mean_in_training(tutti, axis):
    x = np.where(X % 5 == 0, NAN, X + 200.0).reshape(ROWS, 2, 2)
    for name, values in (("in.h5", x), ("new.h5", x[:3] * NAN)):
        with h5py.File(tutti.folder / name, "w") as file:
            file["x"] = values
    means = np.nanmean(x, (0, 2) if axis == 0 else (0, 1), keepdims=True)
    config = identity(tutti, {"fill": "mean", "channel_axis": axis}) | {"output": "kept"}
    assert tutti.train(config).run_file["data"]["input"]["fill"] == pytest.approx(means.ravel())
    assert predict(tutti, "kept", data=["in.h5"]).reshape(x.shape) == pytest.approx(np.where(np.isnan(x), means, x))
    assert predict(tutti, "kept", data=["new.h5"]).reshape(3, 2, 2) == pytest.approx(means + np.zeros((3, 2, 2)))
    assert tutti.train(config | {"train": {"epochs": 2}}).column("iteration")[-1] == 4


@pytest.mark.parametrize(
    ("attributes", "fact"),
    [({"MATLAB_class": kind}, kind) for kind in ("string", "table", "categorical", "char", "cell")]
    + [({"MATLAB_class": "double", "MATLAB_empty": 1}, "empty")],
)
def test_matlab_objects(tutti, attributes, fact):
    with h5py.File(tutti.folder / "in.h5", "w", userblock_size=512) as file:
        file.create_dataset("x", data=X.astype("u4")).attrs.update(attributes)
    tutti.attempt(identity(tutti)).assert_error("in.h5", "MATLAB", fact)
    assert "\ndata:\n" not in tutti("inspect", "in.h5").assert_done().stdout


def saved(save):
    content = io.BytesIO()
    save(content, X)
    return content.getvalue()


FORMATS = {
    "MATLAB 5": b"MATLAB 5.0 MAT-file".ljust(124) + b"\x00\x01IM",
    "NumPy": saved(np.save),
    "npz": saved(np.savez),
    "CSV": saved(np.savetxt),
    "gzip": gzip.compress(b"a,b", mtime=0),
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\n",
    "newer HDF5": b"\x89HDF\r\n\x1a\n\x09" + bytes(200),
}


@pytest.mark.parametrize("name", FORMATS)
def test_other_formats_are_named(tutti, name):
    tutti.write("train.h5", FORMATS[name])
    for result in (tutti.attempt(job()), tutti("inspect", "train.h5")):
        result.assert_error("train.h5", name)
        assert "damaged" not in result.text


def test_a_dataset_of_a_newer_hdf5_is_not_called_absent(tutti):
    tutti.write_data(X, Y)
    with h5py.File(tutti.folder / "train.h5") as file:
        layout = b"\x03\x01" + file["features"].id.get_offset().to_bytes(8, "little")
    tutti.write("train.h5", (tutti.folder / "train.h5").read_bytes().replace(layout, b"\x09" + layout[1:]))
    tutti.attempt(job()).assert_error("features", "newer HDF5")
    assert "newer HDF5" in tutti("inspect", "train.h5").stdout

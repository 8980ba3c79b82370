"""Samples that are cut from stored arrays equal what NumPy cuts, and bad ones are refused."""

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from netcdf import write_netcdf
from previews import attempt_preview, data_of, preview, write_arrays

FORECAST = {"past": {"dataset": "u", "steps": [-1, 0]}, "next": {"dataset": "u", "steps": 2}}


def counted(*shape):
    return np.arange(np.prod(shape), dtype="f4").reshape(shape)


def data(fields, **keys):
    return data_of([], **keys) | {"fields": fields}


def write_series(path, times, units="hours since 2017-12-31", calendar="standard", **datasets):
    """`u` holds the times, unless it is given."""
    write_arrays(path, **({"time": times, "u": np.array(times, "f4")[:, None]} | datasets))
    with h5py.File(path, "r+") as file:
        file["time"].attrs.update({"units": units, "calendar": calendar})


def anchors(got):
    assert_array_equal(got["next"], got["past"][:, 1] + 2 * (got["past"][:, 1] - got["past"][:, 0]))
    return got["past"][:, 1, 0].tolist()


def both_sides(tutti, section):
    return preview(tutti, section), preview(tutti, section, "--split=validation")


def random_slices(random, shape):
    """Keeps the first axis."""
    picks = [slice(None), slice(None, None, -1), slice(1, None), slice(None, None, 2), slice(None, None, -2), 0, -1]
    chosen = [picks[random.integers(7 if axis else 5)] if n > 1 else picks[0] for axis, n in enumerate(shape)]
    words = [str(s) if isinstance(s, int) else f"{s.start or ''}::{s.step or ''}" for s in chosen]
    return tuple(chosen), ", ".join(words)


@pytest.mark.parametrize("seed", range(12))
def test_channels_steps_and_views_in_any_storage_equal_numpy(tutti, seed):
    random = np.random.default_rng(seed)
    runs, steps = 3, 9
    arrays = {
        "a": counted(runs, steps, 4, 5),
        "b": -counted(runs, steps, 3, 4, 5),
        "c": counted(runs, steps, 4, 5) % 99,
    }
    time_axis = int(random.integers(3))
    kinds = [(">f8", ">f8", "u1"), ("f4",) * 3, (">f8",) * 3, (">i2",) * 3][seed % 4]
    with h5py.File(tutti.folder / "a.h5", "w") as file:
        for (name, values), kind in zip(arrays.items(), kinds, strict=True):
            stored = np.moveaxis(values, 1, 1 + time_axis).astype(kind)
            chunks = tuple(int(random.integers(1, n + 1)) for n in stored.shape) if random.random() < 0.8 else None
            file.create_dataset(name, data=stored, chunks=chunks, compression=chunks and "gzip")
    offsets = random.choice(np.arange(-2, 4), 3).tolist()
    channels = np.concatenate([arrays["a"][:, :, None], arrays["b"][:, :, :0:-1], arrays["c"][:, :, None]], 2)
    own = range(-min(*offsets, 0), steps - max(*offsets, 0))
    whole = channels[:, np.add.outer(own, offsets)].reshape(-1, 3, 4, 4, 5)
    slices, select = random_slices(random, whole.shape[1:])
    picked = whole[(slice(None), *slices)]
    order = random.permutation(picked.ndim - 1)
    field = {"dataset": ["a", {"dataset": "b", "select": ":0:-1"}, "c"], "step_axis": time_axis, "steps": offsets}
    field |= {"select": select, "transpose": order.tolist()}
    got = preview(tutti, data({"x": field}, memory=["1GiB", "20kB", "1B"][seed % 3]))
    assert_array_equal(got["x"], picked.transpose(0, *order + 1))


def test_each_file_gives_its_constants_and_each_trajectory_its_parameters(tutti):
    for index in range(2):
        write_arrays(tutti.folder / f"run-{index}.h5", u=counted(2, 3 + index, 1), mu=[index, 5.0], mesh=[index, 7.0])
    write_arrays(tutti.folder / "static.h5", land=counted(2, 2))
    fields = {
        "u": {"dataset": "u", "step_axis": 0, "steps": {"from": 0, "below": 3, "every": 2}},
        "mu": {"dataset": "mu"},
    }
    fields |= {name: {"dataset": name, "constant": True} for name in ("mesh", "land")}
    got = preview(tutti, data(fields, train=dict.fromkeys(fields, "run-*.h5") | {"land": "static.h5"}))
    assert got["u"][..., 0].tolist() == [[0, 2], [3, 5], [0, 2], [1, 3], [4, 6], [5, 7]]
    assert got["mu"].tolist() == [0, 5, 1, 1, 5, 5]
    assert got["mesh"][:, 0].tolist() == [0, 0, 1, 1, 1, 1]
    assert_array_equal(got["land"], np.broadcast_to(counted(2, 2), (6, 2, 2)))


def test_windows_cross_files_that_go_on_and_stop_at_gaps(tutti):
    write_series(tutti.folder / "part-1.h5", [0, 6, 12])
    write_series(tutti.folder / "part-2.h5", [0, 0.25, 0.75], "days since 2017-12-31 18:00", u=[[18], [24], [36]])
    write_series(tutti.folder / "part-3.h5", [42, 48, 54, 60])
    section = data(FORECAST, train="part-*.h5")
    assert anchors(preview(tutti, section)) == [6, 12, 42, 48]
    assert "data.train has 4 samples; gaps in time removed 3" in attempt_preview(tutti, section).text


def test_each_step_of_a_window_has_its_own_files_packing_and_holes(tutti):
    for index, scale in enumerate((1, 10)):
        with h5py.File(tutti.folder / f"part-{index}.h5", "w") as file:
            file["time"] = np.arange(4) + 4 * index
            file.create_dataset("u", (4,), "i2", chunks=(1,)).attrs["scale_factor"] = scale
            file["u"][index:] = np.arange(1, 5)[index:]
    got = preview(tutti, data({"u": {"dataset": "u", "steps": [0, 1, 2], "fill": -1}}, train="part-*.h5"))
    assert_array_equal(got["u"], np.lib.stride_tricks.sliding_window_view([1, 2, 3, 4, -1, 20, 30, 40], 3))


def test_windows_stay_within_files_that_have_no_time(tutti):
    for index in range(2):
        write_arrays(tutti.folder / f"part-{index}.h5", u=counted(5, 1) + 5 * index)
    assert anchors(preview(tutti, data(FORECAST, train="part-*.h5"))) == [1, 2, 6, 7]


def test_months_of_unequal_length_are_no_gaps(tutti):
    months = np.delete(np.arange(12), 6)
    days = (np.datetime64("2000-01") + months).astype("M8[D]") - np.datetime64("2000-01-01")
    write_series(tutti.folder / "a.h5", days.astype(int), "days since 2000-01-01", u=months[:, None])
    assert anchors(preview(tutti, data(FORECAST))) == [1, 2, 3, 8, 9]


def test_dates_split_a_series_and_statistics_come_from_the_training_side(tutti):
    write_series(tutti.folder / "a.h5", np.arange(0, 96, 6), "hours since 2017-12-29", "360_day")
    where = [{"time": {bound: "2018-01-01"}} for bound in ("below", "from")]
    section = data(FORECAST, train={"files": "a.h5", "where": where[0]}, validation={"where": where[1]})
    train, validation = both_sides(tutti, section)
    assert (anchors(train), anchors(validation)) == ([6, 12, 18, 24, 30], [54, 60, 66, 72, 78])
    section["fields"] = {name: field | {"mean": "auto", "std": "auto"} for name, field in FORECAST.items()}
    scaled = preview(tutti, section, "--split=validation")
    for name, values in train.items():
        assert_allclose(scaled[name], (validation[name] - values.mean()) / values.std(), rtol=1e-5)
    section["validation"] = {"where": {"time": {"from": "2017-12-30 18:00"}}}
    attempt_preview(tutti, section).assert_error("a.h5", "u", "data.train holds too")


def test_filters_take_numbers_texts_booleans_and_members(tutti):
    row = np.arange(60)
    table = np.array([(each % 5,) for each in row], [("flag", "i2")])
    columns = {"site": np.array([b"oslo", b"rome", b"lima"])[row % 3], "good": row % 2 == 0, "table": table}
    write_arrays(tutti.folder / "a.h5", row=row, level=(row / 10).astype("f4"), **columns)
    where = {"site": ["oslo", "lima"], "good": True, "table.flag": [0, 2, 3], "level": {"from": 0.8, "below": 4.2}}
    wanted = row[(row % 3 != 1) & (row % 2 == 0) & np.isin(row % 5, [0, 2, 3]) & (row >= 8) & (row < 42)]
    for memory in ("1GiB", "1B"):
        got = preview(tutti, data_of(["row"], train={"files": "a.h5", "where": where}, memory=memory, shuffle=True))
        assert sorted(got["row"]) == wanted.tolist()


@pytest.mark.parametrize(("kind", "first"), [("i8", -(2**62)), (">u8", 2**63)])
def test_neighbouring_ids_of_64_bits_stay_apart(tutti, kind, first):
    write_arrays(tutti.folder / "a.h5", row=np.arange(8), id=np.array([first + row // 2 for row in range(8)], kind))
    for condition, rows in (([first + 1], [2, 3]), ({"from": first + 3}, [6, 7])):
        got = preview(tutti, data_of(["row"], train={"files": "a.h5", "where": {"id": condition}}))
        assert got["row"].tolist() == rows
    held_out = preview(tutti, data_of(["row"], validation={"fraction": 0.25, "by": "id"}), "--split=validation")["row"]
    assert held_out.tolist() in [[row, row + 1] for row in range(0, 8, 2)]


def test_a_filter_matches_values_as_they_are_stored(tutti):
    sites = np.array([b"Z\xfcrich", b"Bern", "Zürich".encode(), b"Chur"])
    write_arrays(tutti.folder / "a.h5", row=np.arange(4), site=sites, level=np.array([0.7, 0.1, 0.7, 0.7], "f2"))
    where = {"site": ["Zürich", "Bern"], "level": 0.7}
    assert preview(tutti, data_of(["row"], train={"files": "a.h5", "where": where}))["row"].tolist() == [0, 2]


def test_a_listed_year_or_month_is_all_of_it(tutti):
    write_series(tutti.folder / "a.h5", np.arange(0, 1080, 15), "days since 2000-01-01", "360_day")
    where = {"time": ["2000-12", 2002, "2002-03", "2001-02-16"]}
    got = preview(tutti, data_of(["u"], train={"files": "a.h5", "where": where}))
    assert got["u"][:, 0].tolist() == [330, 345, 405, *range(720, 1080, 15)]


def test_time_filters_steps_even_if_there_are_as_many_trajectories(tutti):
    write_arrays(tutti.folder / "a.h5", u=counted(3, 3), time=np.arange(3), run=np.arange(3))
    train = {"files": "a.h5", "where": {"time": {"below": 2}, "run": [0, 2]}}
    assert preview(tutti, data({"u": {"dataset": "u", "step_axis": 0}}, train=train))["u"].tolist() == [0, 1, 6, 7]


def test_steps_are_not_taken_across_runs_whose_time_lies_within_them(tutti):
    write_netcdf(tutti.folder / "a.nc", {"u": (counted(6, 6, 2), "member time x")})
    write_arrays(tutti.folder / "a.h5", u=counted(6, 2, 5), time=np.arange(5))
    attempt_preview(tutti, data(FORECAST, train="a.nc")).assert_error("a.nc", "'u'", "'step_axis: 0'")
    attempt_preview(tutti, data(FORECAST)).assert_error("a.h5", "'u'", "'step_axis: 1'")
    fields = {name: field | {"step_axis": 0} for name, field in FORECAST.items()}
    assert preview(tutti, data(fields, samples="files"))["next"][:, 0, 0].tolist() == [30, 40, 50]


def test_variables_along_two_dimensions_of_time_must_have_the_same_times(tutti):
    section = data({"x": {"dataset": ["u", "v"], "steps": [0, 1]}})
    with h5py.File(tutti.folder / "a.h5", "w") as file:
        for name, time in (("u", "time"), ("v", "time1")):
            file.create_dataset(time, data=np.arange(4)).make_scale(time)
            file.create_dataset(name, data=counted(4)).dims[0].attach_scale(file[time])
    assert preview(tutti, section)["x"].shape == (3, 2, 2)
    with h5py.File(tutti.folder / "a.h5", "r+") as file:
        file["time1"][:] = np.arange(1, 5)
    attempt_preview(tutti, section).assert_error("a.h5", "time1", "must agree")


def test_a_filter_along_the_grid_is_not_taken_for_one_along_the_rows(tutti):
    write_netcdf(tutti.folder / "a.nc", {"u": (counted(4, 4), "time x"), "depth": (counted(4), "x")})
    section = data_of(["u"], train={"files": "a.nc", "where": {"depth": {"from": 2}}})
    attempt_preview(tutti, section).assert_error("a.nc", "depth", "along (x)")


@pytest.mark.parametrize("keys", [{}, {"step_axis": 0}, {"by": "patient"}])
def test_a_fraction_puts_no_stored_value_on_both_sides(tutti, keys):
    values = counted(20, 10, 1) if "step_axis" in keys else counted(200, 1)
    write_arrays(tutti.folder / "a.h5", u=values, patient=np.arange(len(values)) // 10 % 13)
    fields = {name: field | ({} if "by" in keys else keys) for name, field in FORECAST.items()}
    sides = both_sides(tutti, data(fields, validation={"fraction": 0.25} | (keys if "by" in keys else {})))
    train, validation = ({*side["past"].flat, *side["next"].flat} for side in sides)
    assert not train & validation
    assert len(train | validation) == 200
    assert 40 <= len(validation) <= 60
    if "by" in keys:
        assert not {step // 10 % 13 for step in train} & {step // 10 % 13 for step in validation}


def test_ragged_rows_and_groups_are_padded_after_they_are_normalised(tutti):
    lengths, track = [3, 0, 5, 1], np.dtype([("pt", "f4"), ("charge", "i1"), ("eta", "f8")])
    real = np.arange(4) < np.array(lengths)[:, None]
    values = counted(4, 5, 2) ** 2
    with h5py.File(tutti.folder / "a.h5", "w") as file:
        rows = file.create_dataset("tracks", (4,), h5py.vlen_dtype(track))
        for row, length in enumerate(lengths):
            file[f"event-{row}/tracks"] = tracks = np.array([(pt, 1, eta) for eta, pt in values[row, :length]], track)
            if length:
                rows[row] = tracks
    kept = values[:, :4][real]
    wanted = np.where(real[..., None], (values[:, :4] - kept.mean(0)) / kept.std(0), 0)
    field = {"dataset": "tracks", "field": ["eta", "pt"], "pad_to": 4, "mean": "auto", "std": "auto"}
    for samples in ("rows", "groups"):
        got = preview(tutti, data({"t": field | {"truncate": True}}, samples=samples))
        assert_allclose(got["t"], wanted, atol=1e-6)
        assert_array_equal(got["t_mask"], real)
        attempt_preview(tutti, data({"t": field}, samples=samples)).assert_error("a.h5", "tracks", "5", "truncate")


def write_scans(tutti, extents):
    volumes = [counted(*extent) + 100_000 * index for index, extent in enumerate(extents)]
    for index, volume in enumerate(volumes):
        with h5py.File(tutti.folder / f"scan-{index}.h5", "w") as file:
            file.create_dataset("image", data=volume, chunks=(4, 5, 3), compression="gzip")
            file["label"], file["age"] = (volume % 100_000 == 777).astype("u1"), index
    fields = {"image": {"dataset": ["image"]}, "label": {"dataset": "label"}, "age": {"dataset": "age"}}
    return volumes, data(fields, train="scan-*.h5", samples="files")


def test_patches_take_one_place_from_all_fields_and_tiles_cover_what_is_held_out(tutti):
    volumes, section = write_scans(tutti, [(20, 14, 10), (9, 21, 15), (13, 13, 13)])
    patches = {"size": [4, 6, 5], "per_sample": 20, "foreground": {"field": "label", "share": 0.25}}
    train, validation = both_sides(
        tutti, section | {"patches": patches, "validation": {"fraction": 0.3}, "shuffle": True}
    )
    for side in (train, validation):
        for image, label, age in zip(side["image"], side["label"], side["age"], strict=True):
            z, y, x = np.argwhere(volumes[age] == image[0, 0, 0, 0])[0]
            assert_array_equal(image[0], volumes[age][z : z + 4, y : y + 6, x : x + 5])
            assert_array_equal(label, image[0] % 100_000 == 777)
    (held_out,) = set(validation["age"])
    assert_array_equal(np.unique(validation["image"]), volumes[held_out].flat)
    assert np.bincount(train["age"], minlength=3).tolist() == [0 if age == held_out else 20 for age in range(3)]
    assert 10 <= train["label"].sum() <= 18
    assert len(np.unique(train["image"][:, 0, 0, 0, 0])) > 30


def test_a_field_with_its_channels_last_is_not_left_whole_beside_patches(tutti):
    write_arrays(tutti.folder / "a.h5", image=counted(2, 8, 9, 3), label=counted(2, 8, 9))
    section = data_of(["image", "label"], patches={"size": [4, 4]})
    attempt_preview(tutti, section).assert_error("a.h5", "image", "transpose")
    section["fields"]["image"]["transpose"] = [2, 0, 1]
    got = preview(tutti, section)
    assert_array_equal(got["image"][:, 0], 3 * got["label"])


def test_statistics_of_patches_count_each_value_of_the_whole_samples_once(tutti):
    volumes, section = write_scans(tutti, [(9, 7, 6), (5, 11, 8)])
    section["patches"] = {"size": [4, 6, 5]}
    stored = preview(tutti, section)["image"]
    section["fields"]["image"] |= {"mean": "auto", "std": "auto"}
    values = np.concatenate([volume.ravel() for volume in volumes]).astype("f8")
    assert_allclose(preview(tutti, section)["image"], (stored - values.mean()) / values.std(), rtol=1e-6)


@pytest.mark.parametrize("memory", ["1GiB", "8kB"])
def test_samples_are_drawn_by_weight_or_by_class(tutti, memory):
    row = np.arange(600)
    label = np.digitize(row, [570, 594])
    write_arrays(tutti.folder / "a.h5", row=row, weight=row % 3, hot=np.eye(3)[label])
    section = data(
        {"row": {"dataset": "row"}, "label": {"dataset": "hot", "one_hot": True}}, shuffle=True, memory=memory
    )
    got = preview(tutti, section | {"sampling": {"weights": "weight"}}, "--epochs=3")["row"].reshape(3, 600)
    assert_allclose(np.bincount(got.ravel() % 3) / 1800, [0, 1 / 3, 2 / 3], atol=0.03)
    assert 0 not in got % 3
    assert sorted(got[0]) != sorted(got[1])
    got = preview(tutti, section | {"sampling": {"balance": "label"}})
    assert_array_equal(got["label"], label[got["row"]])
    assert_allclose(np.bincount(got["label"]), 200, atol=8)


@pytest.mark.parametrize("name", ["label", "storm"])
def test_a_label_that_lies_ahead_is_balanced_at_its_own_step(tutti, name):
    write_arrays(tutti.folder / "a.h5", u=counted(402), storm=(np.arange(402) % 20 == 5).astype("i1"))
    fields = {"u": {"dataset": "u"}, "label": {"dataset": "storm", "steps": 2}}
    got = preview(tutti, data(fields, sampling={"balance": name}))
    assert_array_equal(got["label"], got["u"] % 20 == 3)
    assert got["label"].mean() == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize(
    ("first", "second", "keys", "facts"),
    [
        ({"times": [0, 6, 3, 9]}, None, {}, ["part-1.h5", "time", "row 2", "backwards"]),
        ({"times": [0, 6, 6, 12]}, None, {}, ["part-1.h5", "time", "row 2", "repeats"]),
        ({}, {"times": [18, 24, 30, 36]}, {}, ["part-1.h5", "part-2.h5", "time", "overlap"]),
        ({}, {"times": [24, 30], "calendar": "noleap"}, {}, ["part-2.h5", "time", "calendar"]),
        ({}, {"times": [24, 30], "u": np.zeros((2, 3))}, {}, ["part-2.h5", "u", "grids differ"]),
        ({"times": [0, 6, 18, 24]}, None, {}, ["part-1.h5", "u", "no sample", "gap"]),
        ({"u": [[0], [1], [2], [np.nan]]}, None, {}, ["part-1.h5", "u", "row 3", "data.fields.next.fill"]),
        ({"v": np.zeros((4, 2))}, None, {"fields": {"x": {"dataset": ["u", "v"]}}}, ["part-1.h5", "v", "grids differ"]),
        ({}, None, {"where": {"time": {"from": "2030-01-01"}}}, ["part-1.h5", "time", "leaves no sample"]),
        ({}, None, {"where": {"time": {"from": "2018-02-30"}}}, ["part-1.h5", "time", "2018-02-30"]),
        ({}, None, {"where": {"time": {"from": 12}}}, ["part-1.h5", "time", "'12'", "2018-01-01"]),
        ({}, None, {"where": {"time": {"from": "01/02/18"}}}, ["part-1.h5", "time", "01/02/18", "2018-01-01"]),
        ({"v": np.zeros((4, 2))}, None, {"where": {"v": 0}}, ["part-1.h5", "v", "one value"]),
        ({}, None, {"where": {"absent": 0}}, ["part-1.h5", "absent"]),
        ({}, None, {"patches": {"size": [3]}}, ["part-1.h5", "u", "data.patches.size"]),
        ({"w": [1, -1, 1, 1]}, None, {"sampling": {"weights": "w"}}, ["part-1.h5", "w", "row 1", "negative"]),
        ({"w": [0, 0, 0, 0]}, None, {"sampling": {"weights": "w"}}, ["part-1.h5", "w", "none can be drawn"]),
        ({"w": [1, 0.5, 1, 1]}, None, {"sampling": {"balance": "w"}}, ["part-1.h5", "w", "row 1", "classes"]),
    ],
)
def test_bad_samples_are_refused(tutti, first, second, keys, facts):
    write_series(tutti.folder / "part-1.h5", **({"times": [0, 6, 12, 18]} | first))
    if second:
        write_series(tutti.folder / "part-2.h5", **second)
    section = data(FORECAST) | keys
    section["train"] = {"files": "part-*.h5", "where": section.pop("where", None)}
    attempt_preview(tutti, section).assert_error(*facts)

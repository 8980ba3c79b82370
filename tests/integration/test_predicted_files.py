"""Predictions that are ready to use: coordinates, kept ids, rollouts, blended tiles, layers and tables."""

import csv
import json
import subprocess
import sys

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from harness import ROOT
from previews import data_of, write_arrays
from trained import FROZEN, softmax

XARRAY_PYTHON = ROOT / "build-writers" / "bin" / "python"
DESCRIBE = """import json, sys, xarray
def described(array):
    return {"dims": array.dims, "values": array.values.astype(str).tolist(), "attrs": array.attrs}
arrays = [xarray.open_dataset(path).predictions for path in sys.argv[1:]]
print(json.dumps([{"": described(array), **{k: described(v) for k, v in array.coords.items()}} for array in arrays]))
"""
RANDOM = np.random.default_rng


def write_grid(path, coordinates, **variables):
    """Coordinates are (values, attributes), and variables (values, "their dimensions")."""
    with h5py.File(path, "w") as file:
        for name, (values, attributes) in coordinates.items():
            file.create_dataset(name, data=values).make_scale(name)
            file[name].attrs.update(attributes)
        for name, (values, dimensions) in variables.items():
            file.create_dataset(name, data=values).attrs["units"] = "K"
            for axis, dimension in enumerate(dimensions.split()):
                file[name].dims[axis].attach_scale(file[dimension])


def write_weather(path, hours, units="hours since 2018-01-01", calendar="standard", seed=0):
    values = {name: RANDOM([seed, i]).normal(size=(len(hours), 3, 4)) for i, name in enumerate(("t", "u", "sun"))}
    coordinates = {
        "time": (hours, {"units": units, "calendar": calendar}),
        "lat": (np.float32([10.1, 20.1, 30.1]), {"units": "degrees_north"}),
        "lon": ([0, 90, 180, 270], {}),
    }
    variables = {name: (each, "time lat lon") for name, each in values.items()}
    write_grid(path, coordinates, land=(values["t"][0], "lat lon"), **variables)
    return values


def frozen_run(tutti, data, model, weights=None, loss="mse", **sections):
    init = {"init": tutti.write_weights(weights)} if weights else {}
    rest = {"optimizer": FROZEN, "train": {"iterations": 1}, "checkpoint": False, "precision": "fp64"}
    return tutti.train({"data": {"batch_size": 2} | data, "model": model, "loss": loss} | init | rest | sections).output


def attempt(tutti, folder, *flags, data="a.h5", out="predicted.h5", **launch):
    return tutti("predict", folder, "--data", data, "--out", out, "--overwrite", *flags, **launch)


def predicted(tutti, folder, *flags, **options):
    attempt(tutti, folder, *flags, **options).assert_done()
    arrays = {}
    with h5py.File(tutti.folder / options.get("out", "predicted.h5")) as file:
        file.visititems(lambda name, item: arrays.update({name: item[()]} if isinstance(item, h5py.Dataset) else {}))
        return arrays | ({"predictions": file["predictions"][()]} if "predictions" in file else {})


def table(tutti, folder, *flags, **options):
    attempt(tutti, folder, *flags, out="predicted.csv", **options).assert_done()
    with open(tutti.folder / "predicted.csv", newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def mixing(channels):
    return [{"conv2d": {"channels": channels, "kernel": 1, "bias": False}}]


def forecaster(tutti, steps=1, train="a.h5"):
    fields = {
        "input": {"dataset": ["t", "u"], "steps": [-1, 0], "select": "..., 1:", "shape": [4, 3, 3]},
        "target": {"dataset": ["t", "u"], "steps": steps, "select": "..., 1:"},
    }
    return frozen_run(tutti, {"train": train} | fields, mixing(2))


def test_xarray_finds_the_dates_and_the_grid(tutti):
    python = XARRAY_PYTHON if XARRAY_PYTHON.exists() else sys.executable
    if not XARRAY_PYTHON.exists():
        pytest.importorskip("xarray", reason="xarray is missing: run tests/fetch-format-writers.sh")
    write_weather(tutti.folder / "part-0.nc", [0, 6, 12, 24])
    write_weather(tutti.folder / "part-1.nc", [0.25, 0.5], "days since 2018-01-02")
    folder = forecaster(tutti, train="part-*.nc")
    attempt(tutti, folder, data="part-*.nc", out="next.nc", ranks=2).assert_done()
    attempt(tutti, folder, "--rollout", "2", data="part-*.nc", out="far.nc").assert_done()
    words = [python, "-c", DESCRIBE, "next.nc", "far.nc"]
    near, far = json.loads(subprocess.run(words, cwd=tutti.folder, stdout=subprocess.PIPE, check=True).stdout)

    def hours(array):
        return ((np.array(array["values"], "M8[ns]") - np.datetime64("2018-01-01")) / np.timedelta64(1, "h")).tolist()

    assert near[""]["dims"] == ["time", "channel", "lat", "lon"]
    assert (hours(near["time"]), hours(near["init_time"])) == ([12, 18, 36, 42], [6, 12, 30, 36])
    assert [near[name]["values"] for name in ("channel", "lon")] == [["t", "u"], ["90", "180", "270"]]
    assert (near["lat"]["values"][0], near["lat"]["attrs"]) == ("10.1", {"units": "degrees_north"})
    assert far[""]["dims"] == ["time", "step", "channel", "lat", "lon"]
    assert hours(far["valid_time"]) == [[start + 6, start + 12] for start in hours(far["time"])]


@pytest.mark.parametrize(
    ("calendar", "days", "wanted"),
    [
        ("standard", [0, 31, 59, 90], ["2018-03-01", "2018-04-01", "2018-05-01"]),
        ("noleap", [30, 58, 89, 119], ["2018-03-31", "2018-04-30", "2018-05-31"]),
        ("360_day", [56, 57, 58, 59], ["2018-02-29", "2018-02-30", "2018-03-01"]),
    ],
)
def test_dates_go_on_beyond_the_files_by_their_calendar(tutti, calendar, days, wanted):
    write_weather(tutti.folder / "a.h5", days, "days since 2018-01-01", calendar)
    assert [row["time"] for row in table(tutti, forecaster(tutti))] == wanted


def test_a_forecast_is_dated_by_the_clock_that_its_windows_go_by(tutti):
    """A plain dataset `time`; one file a step; and trajectories with times of their own."""
    values = RANDOM(0).normal(size=(4, 2))
    write_arrays(tutti.folder / "a.h5", u=values, time=[0, 5, 10, 15])
    write_arrays(tutti.folder / "runs.h5", u=values.reshape(2, 2, 2), time=[[0, 5], [7, 9]])
    for index, row in enumerate(values):
        write_arrays(tutti.folder / f"step-{index}.h5", u=row, time=5 * index)
    for files, data, keys, wanted in [
        ("a.h5", {}, {}, [(0, 5), (5, 10), (10, 15), (15, 20)]),
        ("step-*.h5", {"samples": "files"}, {}, [(0, 5), (5, 10), (10, 15), (15, 20)]),
        ("runs.h5", {}, {"step_axis": 0}, [(0, 5), (5, 10), (7, 9), (9, 11)]),
    ]:
        fields = {"input": {"dataset": "u"} | keys, "target": {"dataset": "u", "steps": 1} | keys}
        folder = frozen_run(tutti, {"train": files} | data | fields, [{"linear": {"units": 2}}])
        assert [(int(row["init_time"]), int(row["time"])) for row in table(tutti, folder, data=files)] == wanted


def test_an_input_s_valid_time_does_not_name_the_times_that_forecasts_start_from(tutti):
    write_grid(tutti.folder / "a.h5", {"valid_time": ([0, 6, 12], {})}, u=(np.ones((3, 2)), "valid_time"))
    fields = {"input": {"dataset": "u"}, "target": {"dataset": "u", "steps": 1}}
    folder = frozen_run(tutti, {"train": "a.h5"} | fields, [{"linear": {"units": 2}}])
    for flags, wanted in ([], [6, 12, 18]), (["--rollout", "2"], [[6, 12], [12, 18], [18, 24]]):
        got = predicted(tutti, folder, *flags)
        assert {name: got[name].tolist() for name in got if "time" in name} == {
            "init_time": [0, 6, 12],
            "valid_time": wanted,
        }


def two_headed_run(tutti, fields, second_loss, second_units):
    model = [{"linear": {"from": "past", "units": n, "name": name}} for name, n in (("a", 1), ("b", second_units))]
    losses = [{"type": "mse", "output": "a", "target": "first"}, {"type": second_loss, "target": "second"}]
    config = {"data": {"train": "a.h5", "fields": fields, "batch_size": 2}, "model": model, "losses": losses}
    return tutti.train(config | {"optimizer": FROZEN, "train": {"iterations": 1}}).output


def test_outputs_for_different_times_name_their_own(tutti):
    write_arrays(tutti.folder / "a.h5", u=np.ones((4, 1)), time=[0, 5, 10, 15])
    fields = {name: {"dataset": "u", "steps": step} for step, name in enumerate(["past", "first", "second"])}
    got = predicted(tutti, two_headed_run(tutti, fields, "mse", 1))
    times = {name: got[name][0] for name in got if "time" in name}
    assert times == {"time": 0, "init_time": 0, "a_valid_time": 5, "b_valid_time": 10}


def test_names_of_samples_and_of_absent_targets_are_written(tutti):
    coordinates = {"station": ([b"oslo", b"lima"], {})}
    x, y = (np.ones((2, 3)), "station"), (np.ones(2), "station")
    write_grid(tutti.folder / "a.h5", coordinates, x=x, rain=y, snow=y)
    write_grid(tutti.folder / "new.h5", coordinates, x=x)
    data = {"train": "a.h5", "input": {"dataset": "x"}, "target": {"dataset": ["rain", "snow"]}}
    rows = table(tutti, frozen_run(tutti, data, [{"linear": {"units": 2}}]), data="new.h5")
    assert list(rows[0]) == ["station", "predictions_rain", "predictions_snow"]
    assert [row["station"] for row in rows] == ["oslo", "lima"]


def test_ids_beside_a_virtual_dataset_are_not_taken_from_its_sources(tutti):
    layout = h5py.VirtualLayout((4, 3), "f8")
    for index in range(2):
        write_arrays(tutti.folder / f"part-{index}.h5", input=np.ones((2, 3)), id=[0, 1])
        layout[2 * index : 2 * index + 2] = h5py.VirtualSource(f"part-{index}.h5", "input", (2, 3))
    write_arrays(tutti.folder / "a.h5", target=np.ones(4), id=[5, 6, 7, 8])
    with h5py.File(tutti.folder / "a.h5", "r+") as file:
        file.create_virtual_dataset("input", layout)
    folder = frozen_run(tutti, data_of(["input", "target"]), [{"linear": {"units": 1}}])
    assert list(predicted(tutti, folder, "--keep", "id")["id"]) == [5, 6, 7, 8]


def test_a_flat_output_takes_the_targets_grid_and_units(tutti):
    values = write_weather(tutti.folder / "a.h5", np.arange(4))
    data = {"train": "a.h5", "input": {"dataset": "u"}, "target": {"dataset": "t"}}
    folder = frozen_run(tutti, data, ["flatten", {"linear": {"units": 12, "bias": False}}], {"1.weight": np.eye(12)})
    assert_allclose(predicted(tutti, folder)["predictions"], values["u"])
    with h5py.File(tutti.folder / "predicted.h5") as file:
        assert [axis[0].name for axis in file["predictions"].dims] == ["/time", "/lat", "/lon"]
        assert file["predictions"].attrs["units"] == "K"


def test_coordinates_that_differ_or_cannot_be_read_are_left_out(tutti):
    for index in range(2):
        write_weather(tutti.folder / f"part-{index}.h5", [index], calendar="martian")
    with h5py.File(tutti.folder / "part-1.h5", "r+") as file:
        file["lon"][0] = 5
    data = {"train": "part-*.h5", "input": {"dataset": "u"}, "target": {"dataset": "t"}}
    result = attempt(tutti, frozen_run(tutti, data, [{"linear": {"units": 4}}]), data="part-*.h5").assert_done()
    assert "martian" in result.stderr and "'lon' is not the same" in result.stderr
    with h5py.File(tutti.folder / "predicted.h5") as file:
        assert [name for name in ("lat", "lon") if file[name].id.get_storage_size()] == ["lat"]


def test_a_rollout_feeds_back_what_is_predicted_and_reads_the_rest(tutti):
    values = write_weather(tutti.folder / "a.h5", np.arange(9))
    weight = RANDOM(1).normal(size=(2, 7)) / 2
    mean, std = np.arange(6.0), np.arange(1.0, 7)
    past = {"dataset": ["t", "sun", "u"], "steps": [-1, 0], "shape": [6, 3, 4], "mean": [*mean], "std": [*std]}
    fields = {
        "past": past,
        "land": {"dataset": ["land"], "constant": True},
        "next": {"dataset": ["u", "t"], "steps": 1, "mean": [1, 2], "std": [3, 4]},
    }
    model = [{"concat": {"from": ["past", "land"], "axis": 0}}, *mixing(2)]
    weights = {"1.weight": weight[..., None, None]}
    folder = frozen_run(tutti, {"train": "a.h5", "fields": fields}, model, weights, {"type": "mse", "target": "next"})

    def roll_out(start):
        frames = [[values[name][step] for name in ("t", "sun", "u")] for step in (start - 1, start)]
        for step in range(start + 1, start + 4):
            seen = (np.concatenate(frames[-2:]) - mean[:, None, None]) / std[:, None, None]
            u, t = np.tensordot(weight, np.concatenate([seen, values["t"][:1]]), 1)
            frames.append([t * 4 + 2, values["sun"][min(step, 8)], u * 3 + 1])
            yield frames[-1][::-2]

    wanted = [list(roll_out(start)) for start in range(1, 7)]
    for ranks in (1, 2):
        got = predicted(tutti, folder, "--rollout", "3", ranks=ranks)
        assert_allclose(got["predictions"], wanted, rtol=1e-9)
        assert list(got["step"]) == [1, 2, 3]


@pytest.mark.parametrize("steps", [[-1, 0], None])
def test_in_a_rollout_land_stays_filled_but_a_passing_hole_does_not(tutti, steps):
    sea = RANDOM(5).normal(size=(4, 3))
    sea[:, 0] = sea[1, 1] = np.nan
    write_arrays(tutti.folder / "a.h5", sea=sea)
    count = len(steps or [0])
    weight = RANDOM(6).normal(size=(3, 3 * count))
    fields = {
        "input": {"dataset": "sea", "fill": 7, "mean": 1, "std": 2, "shape": [3 * count], "steps": steps},
        "target": {"dataset": "sea", "fill": 0, "steps": steps and 1},
    }
    model = [{"linear": {"units": 3, "bias": False}}]
    folder = frozen_run(tutti, {"train": "a.h5"} | fields, model, {"0.weight": weight})

    def roll_out(frames):
        is_land = np.isnan(frames).all(0)
        for _ in range(3):
            forecast = weight @ ((np.nan_to_num(frames[-count:], nan=7).ravel() - 1) / 2)
            frames.append(np.where(is_land, np.nan, forecast))
            yield forecast

    wanted = [list(roll_out(list(sea[first : first + count]))) for first in range(5 - count)]
    got = predicted(tutti, folder, "--rollout", "3", "--set", "data.batch_size=2")
    assert_allclose(got["predictions"], wanted, rtol=1e-9)


def test_a_rollout_of_trajectories_takes_several_steps_at_a_time(tutti):
    runs = RANDOM(2).normal(size=(2, 5, 3))
    write_arrays(tutti.folder / "a.h5", u=runs, run=[70, 80])
    fields = {
        name: {"dataset": "u", "step_axis": 0, "steps": steps}
        for name, steps in (("input", [0, 1]), ("target", [2, 3]))
    }
    folder = frozen_run(
        tutti, {"train": "a.h5"} | fields, [{"linear": {"units": 3, "bias": False}}], {"0.weight": 2 * np.eye(3)}
    )
    got = predicted(tutti, folder, "--rollout", "2", "--keep", "run")
    windows = runs[:, np.add.outer(range(4), [0, 1])].reshape(8, 2, 3)
    assert_allclose(got["predictions"], np.concatenate([2 * windows, 4 * windows], 1))
    assert [list(got[name]) for name in ("step", "run", "init_step")] == [
        [2, 3, 4, 5],
        [70] * 4 + [80] * 4,
        [0, 1, 2, 3] * 2,
    ]
    assert_allclose(
        [float(row["predictions_5_2"]) for row in table(tutti, folder, "--rollout", "2")], 4 * windows[:, 1, 2]
    )


def test_without_steps_the_output_is_the_next_input(tutti):
    states = RANDOM(4).integers(0, 256, (3, 2), "u1")
    write_arrays(tutti.folder / "a.h5", input=states, target=states)
    model = [{"linear": {"units": 2, "bias": False}}]
    folder = frozen_run(tutti, data_of(["input", "target"]), model, {"0.weight": np.eye(2) / 2})
    assert_allclose(predicted(tutti, folder, "--rollout", "2")["predictions"], states[:, None] / [[2], [4]])


def test_a_rollout_whose_steps_do_not_follow_on_is_refused(tutti):
    write_weather(tutti.folder / "a.h5", np.arange(6))
    attempt(tutti, forecaster(tutti, steps=2), "--rollout", "2").assert_error("--rollout", "'t'", "step 1")


def test_a_rollout_does_not_read_the_classes_that_it_should_forecast(tutti):
    write_arrays(tutti.folder / "a.h5", u=np.ones(6), state=np.arange(6) % 2)
    fields = {
        "past": {"dataset": ["u", "state"]},
        "first": {"dataset": "u", "steps": 1},
        "second": {"dataset": "state", "steps": 1},
    }
    folder = two_headed_run(tutti, fields, "cross_entropy", 2)
    attempt(tutti, folder, "--rollout", "2").assert_error("--rollout", "'state'", "data.fields.second")


def segmenter(tutti, sizes, layers=()):
    volumes = [RANDOM(index).normal(size=(2, *size)) for index, size in enumerate(sizes)]
    for index, volume in enumerate(volumes):
        write_arrays(tutti.folder / f"scan-{index}.h5", input=volume, target=volume.argmax(0), patient=f"p{index}")
    data = data_of(["input", "target"], train="scan-*.h5", samples="files", patches={"size": [4, 4, 3]})
    model = [*layers, {"conv3d": {"channels": 2, "kernel": 1, "bias": False, "name": "last"}}]
    weights = {"last.weight": np.eye(2).reshape(2, 2, 1, 1, 1)}
    weights |= {"0.weight": np.ones(2), "0.bias": np.zeros(2)} if layers else {}
    return volumes, frozen_run(tutti, data, model, weights, "cross_entropy")


def test_volumes_of_unequal_size_are_predicted_whole(tutti):
    volumes, folder = segmenter(tutti, [(9, 4, 7), (4, 4, 3), (5, 11, 4)])
    for ranks in (1, 2):
        got = predicted(tutti, folder, "--probabilities", "--keep", "patient", data="scan-*.h5", ranks=ranks)
        for index, volume in enumerate(volumes):
            assert_allclose(got[f"samples/{index}/predictions"], softmax(volume, 0))
        assert list(zip(got["file"], got["patient"], strict=True))[2] == (b"scan-2.h5", b"p2")
    attempt(tutti, folder, data="scan-*.h5", out="table.csv").assert_error("differ in size")


def test_tiles_count_most_near_their_centres(tutti):
    (volume,), folder = segmenter(tutti, [(8, 4, 3)], [{"group_norm": {"groups": 1}}])
    bell = np.exp(-(np.array([3, 1, 1, 3]) ** 2) / 2)[:, None, None]
    sums, weights = np.zeros_like(volume), np.zeros_like(volume)
    for z in (0, 2, 4):
        tile = volume[:, z : z + 4]
        sums[:, z : z + 4] += bell * (tile - tile.mean()) / np.sqrt(tile.var() + 1e-5)
        weights[:, z : z + 4] += bell
    assert_allclose(predicted(tutti, folder, data="scan-0.h5")["predictions"], [sums / weights], atol=1e-6)
    apart = predicted(tutti, folder, "--overlap", "0", data="scan-0.h5")["predictions"]
    assert_allclose(apart.reshape(2, 2, -1).mean((0, 2)), 0, atol=1e-9)


@pytest.fixture
def classifier(tutti):
    random = RANDOM(3)
    arrays = {"x": random.normal(size=(7, 4)), "kind": [b"a,b", b"c"] * 3 + [b"c"]}
    ids = {"event": np.uint64(2**63) + np.arange(7, dtype="u8"), "name": ["=1+1", 'say "é"', "-5", *"abcd"]}
    write_arrays(tutti.folder / "a.h5", **arrays, **ids, short=np.arange(6))
    weights = {"hidden.weight": random.normal(size=(3, 4)), "2.weight": random.normal(size=(2, 3))}
    fields = {"input": {"dataset": "x"}, "target": {"dataset": "kind"}, "id": {"dataset": "event"}}
    model = [{"linear": {"units": 3, "bias": False, "name": "hidden"}}, "relu", {"linear": {"units": 2, "bias": False}}]
    folder = frozen_run(tutti, {"train": "a.h5", "fields": fields}, model, weights, "cross_entropy")
    hidden = arrays["x"] @ weights["hidden.weight"].T
    return folder, ids, hidden, np.maximum(hidden, 0) @ weights["2.weight"].T


def test_layers_give_embeddings_beside_exact_ids(tutti, classifier):
    folder, ids, hidden, _ = classifier
    got = predicted(tutti, folder, "--layer", "hidden", "--layer", "1", "--keep", "id", ranks=2)
    assert_allclose(got["hidden"], hidden)
    assert_allclose(got["1"], np.maximum(hidden, 0))
    assert_array_equal(got["predictions"], got["hidden"])
    assert got["id"].tolist() == ids["event"].tolist()
    attempt(tutti, folder, "--layer", "hiden").assert_error("--layer", "'hidden'")
    attempt(tutti, folder, "--keep", "short").assert_error("a.h5", "short", "7")
    attempt(tutti, folder, "--keep", "absent").assert_error("a.h5", "absent")
    attempt(tutti, folder, "--rollout", "2").assert_error("--rollout")


def test_a_table_has_ids_probabilities_and_class_names(tutti, classifier):
    folder, ids, _, logits = classifier
    rows = table(tutti, folder, "--probabilities", "--keep", "id", "--keep", "name", ranks=3)
    assert list(rows[0]) == ["id", "name", "predictions_a,b", "predictions_c", "predictions_class"]
    assert [int(row["id"]) for row in rows] == ids["event"].tolist()
    assert [row["name"] for row in rows] == ["'=1+1", *ids["name"][1:]]
    assert_allclose([float(row["predictions_c"]) for row in rows], softmax(logits)[:, 1])
    assert [row["predictions_class"] for row in rows] == [["a,b", "c"][best] for best in logits.argmax(1)]

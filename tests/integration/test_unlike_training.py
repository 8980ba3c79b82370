"""Files that differ from the training files in their time step, their units or the direction of an axis."""

import re

import h5py
import numpy as np
import pytest
import yaml
from numpy.testing import assert_allclose

from previews import write_arrays
from test_predicted_files import attempt, frozen_run, mixing, predicted, write_weather
from trained import FROZEN

FIELDS = {
    "input": {"dataset": ["t", "u"], "steps": [-1, 0], "shape": [4, 3, 4]},
    "target": {"dataset": ["t", "u"], "steps": 1},
}


def weather(tutti, name, times=(0, 6, 12, 18), *clock, turned=False, **units):
    write_weather(tutti.folder / name, times, *clock)
    with h5py.File(tutti.folder / name, "r+") as file:
        for variable, text in units.items():
            file[variable].attrs["units"] = text
        for variable in ("lat", "t", "u") if turned else ():
            file[variable][...] = np.flip(file[variable][()], 0 if variable == "lat" else 1)


def trained(tutti, **data):
    return frozen_run(tutti, {"train": "a.h5"} | FIELDS | data, mixing(2))


def job(tutti, *flags, iterations=1, **data):
    data = {"train": "a.h5", "batch_size": 2} | FIELDS | data
    run = {"data": data, "model": mixing(2), "loss": "mse", "optimizer": FROZEN, "train": {"iterations": iterations}}
    (tutti.folder / "job.yaml").write_text(yaml.safe_dump(run | {"output": "out"}))
    return tutti("train", "job.yaml", *flags)


def test_another_time_step_is_refused_with_steps_that_give_the_same_lead_times(tutti):
    weather(tutti, "a.h5")
    weather(tutti, "hourly.h5", np.arange(13) * 60, "minutes since 2020-01-01")
    folder = trained(tutti)
    tutti("evaluate", folder, "--data", "hourly.h5").assert_error("hourly.h5", "1 hour", "6 hours")
    refused = attempt(tutti, folder, data="hourly.h5", ranks=2)
    flags = [word for text in re.findall(r"--set '(.*?)'", refused.stderr) for word in ("--set", text)][:4]
    assert flags[1::2] == ["data.input.steps=[-6, 0]", "data.target.steps=6"]
    attempt(tutti, folder, *flags[:2], data="hourly.h5").assert_error("6 hours")
    with h5py.File(tutti.folder / "hourly.h5") as file:
        write_arrays(tutti.folder / "thinned.h5", t=file["t"][::6], u=file["u"][::6])
    wanted = predicted(tutti, folder, data="thinned.h5")["predictions"]
    assert_allclose(predicted(tutti, folder, *flags, data="hourly.h5")["predictions"][::6], wanted)
    attempt(tutti, folder, "--set", "data.conventions.time_step=any", data="hourly.h5").assert_done()

    document = yaml.safe_load((folder / "run.yaml").read_text())
    assert document["data"].pop("conventions")["time_step"] == "6 hours"
    (folder / "run.yaml").write_text(yaml.safe_dump(document))
    attempt(tutti, folder, data="hourly.h5").assert_done()


@pytest.mark.parametrize(
    ("first", "same", "other"),
    [
        (([0, 6, 12, 24], "hours since 2018-01-01"), ([0, 0.25, 0.5], "days since 1990-01-01"), [0, 1, 2]),
        (([0, 31, 59, 90], "days since 2018-01-01"), ([0, 28], "days since 2019-02-01"), [0, 7, 14]),
        (([0, 0.1, 0.2, 0.3], "s"), (np.float32([500, 600, 700]), "ms"), [0, 50, 100]),
    ],
)
def test_one_step_is_equal_however_it_is_counted(tutti, first, same, other):
    """The input is a single step, so `predict` cuts no windows."""
    weather(tutti, "a.h5", *first)
    weather(tutti, "same.h5", *same)
    weather(tutti, "other.h5", other, same[1])
    folder = trained(tutti, input={"dataset": ["t", "u"]})
    attempt(tutti, folder, data="same.h5").assert_done()
    attempt(tutti, folder, data="other.h5").assert_error("other.h5", "time step")


def test_trajectories_and_files_of_one_step_have_a_time_step_too(tutti):
    model = [{"linear": {"units": 2}}]
    for name, step in (("a", 1), ("b", 3)):
        write_arrays(tutti.folder / f"{name}.h5", u=np.ones((2, 3, 2)), time=np.outer([1, 2], range(3)) * step)
        for index in range(3):
            write_arrays(tutti.folder / f"{name}-{index}.h5", u=np.ones(2), time=index * step)
    for files, data, keys, words in [
        ("{}.h5", {}, {"step_axis": 0}, "steps of 1 to 2."),
        ("{}-*.h5", {"samples": "files"}, {}, "steps of 1."),
    ]:
        fields = {"input": {"dataset": "u"} | keys, "target": {"dataset": "u", "steps": 1} | keys}
        folder = frozen_run(tutti, {"train": files.format("a")} | data | fields, model)
        tutti("evaluate", folder, "--data", files.format("a")).assert_done()
        attempt(tutti, folder, data=files.format("b")).assert_error("time step of 3", words)


def test_other_units_are_refused_but_not_other_spellings(tutti):
    weather(tutti, "a.h5", u="m s**-1")
    weather(tutti, "spelled.h5", t="Kelvin", u="m/s")
    weather(tutti, "celsius.h5", t="degC", u="m/s")
    weather(tutti, "squared.h5", u="m s-2")
    folder = trained(tutti)
    attempt(tutti, folder, data="spelled.h5").assert_done()
    attempt(tutti, folder, data="celsius.h5").assert_error("celsius.h5", "'t'", "'degC'", "'K'", "units.input")
    attempt(tutti, folder, data="squared.h5").assert_error("'u'", "'m s-2'")
    attempt(tutti, folder, "--set", "data.conventions.units=any", data="celsius.h5").assert_done()


def test_an_axis_that_runs_the_other_way_is_refused_until_every_field_turns_it(tutti):
    weather(tutti, "a.h5")
    weather(tutti, "turned.h5", turned=True)
    folder = trained(tutti)
    flags = [word for name in FIELDS for word in ("--set", f"data.{name}.select='..., ::-1, :'")]
    attempt(tutti, folder, data="turned.h5").assert_error("turned.h5", "lat falling", "lat rising", "select")
    attempt(tutti, folder, *flags[:2], data="turned.h5").assert_error("directions.target")
    wanted, got = predicted(tutti, folder), predicted(tutti, folder, *flags, data="turned.h5")
    for name in ("predictions", "lat"):
        assert_allclose(got[name], wanted[name])


def test_training_compares_its_own_files_those_of_validation_and_those_of_a_resume(tutti):
    weather(tutti, "a.h5")
    weather(tutti, "later.h5", [24, 30], t="degC")
    weather(tutti, "hourly.h5", [100, 101, 102], t="degC")
    job(tutti, train=["a.h5", "later.h5"]).assert_error("later.h5", "'degC'", "a.h5", "'K'")
    job(tutti, validation="hourly.h5").assert_error("hourly.h5", "1 hour", "6 hours")
    job(tutti, validation="hourly.h5", conventions={"time_step": "any"}).assert_error("hourly.h5", "'degC'")
    job(tutti).assert_done()
    weather(tutti, "a.h5", [0, 1, 2, 3])
    job(tutti, iterations=2, conventions={"units": "any"}).assert_error("a.h5", "1 hour", "6 hours")
    job(tutti, iterations=2, conventions={"time_step": "any"}).assert_done()
    kept = yaml.safe_load((tutti.folder / "out" / "run.yaml").read_text())["data"]["conventions"]
    assert (kept["time_step"], kept["units"]["input"]) == ("any", ["K", "K"])

"""The library with several inputs and outputs, through tests/library/fields_host.cpp."""

import h5py
import numpy as np
import pytest
import yaml

from harness import Run
from hosts import built, run_program
from weights import assert_close, assert_same_bits

BASKETS = """\
data:
  batch_size: 10
  fields:
    shopper: {mean: auto, std: auto}
    basket: {}
    channel: {}
    spending: {mean: auto, std: auto}
    importance: {}
    unused: {}
model:
  - linear: {units: 4, from: shopper}
  - flatten: {name: person}
  - embedding: {rows: 11, width: 3, sparse: true, from: basket}
  - mean_over_time: {name: goods}
  - concat: {from: [person, goods]}
  - tanh: {name: trunk}
  - linear: {units: 3, name: where}
  - linear: {units: 2, from: trunk, name: amount}
losses:
  - {type: cross_entropy, output: where, target: channel, sample_weight: importance}
  - {type: mse, output: amount, target: spending, weight: 0.5}
optimizer: {type: adam, lr: 0.01}
train: {epochs: 2}
output: out
"""
CHANNELS = np.array([b"post", b"shop", b"web"])


def host(tutti, step, **launch):
    return run_program(tutti, built("tutti_fields_host"), step, **launch)


def baskets(rows, seed):
    random = np.random.default_rng(seed)
    return {
        "shopper": random.normal(3, 2, size=(rows, 2, 3)),
        "basket": random.integers(11, size=(rows, 4)),
        "channel": random.integers(3, size=rows),
        "spending": random.normal(100, 10, size=(rows, 2)),
        "importance": random.uniform(0.1, 3, size=rows),
        "unused": random.normal(size=rows),
    }


def new_inputs():
    return {name: baskets(17, seed=2)[name] for name in ("shopper", "basket")}


def write_file(tutti, name, fields):
    with h5py.File(tutti.folder / f"{name}.h5", "w") as file:
        file.update(fields)


def write_folder(tutti, name, fields):
    for field, values in fields.items():
        numbers = np.concatenate([[values.ndim], values.shape, values.ravel()], dtype=np.float64)
        tutti.write(f"{name}/{field}", numbers.tobytes())


def file_job(data=None, **sections):
    config = yaml.safe_load(BASKETS)
    config["data"] |= {"train": "train.h5"} | (data or {})
    for name, field in config["data"]["fields"].items():
        field["dataset"] = name
    return config | sections


def train_on_files(tutti, **sections):
    fields = baskets(23, seed=0)
    write_file(tutti, "train", fields | {"channel": CHANNELS[fields["channel"]]})
    tutti.train(file_job(**sections))


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_field_source_trains_as_files_do(tutti, ranks):
    for name, fields in (("train", baskets(23, seed=0)), ("test", baskets(7, seed=1))):
        write_file(tutti, name, fields)
        write_folder(tutti, name, fields)
    expected = tutti.train(file_job({"validation": "test.h5"}, output="from-files"), ranks=ranks)
    tutti.write("job.yaml", BASKETS)
    run = Run(host(tutti, "train", ranks=ranks).assert_done(), tutti.folder / "out")

    assert_same_bits(run.weights, expected.weights)
    assert run.column("loss", "validation") == expected.column("loss", "validation")
    asked = [line.removeprefix("field: ") for line in run.result.stdout.splitlines() if line.startswith("field: ")]
    assert asked == ["basket", "channel", "importance", "shopper", "spending"]


@pytest.mark.parametrize(("field", "value", "fact"), [("basket", 11, "11"), ("importance", -1, "-1")])
def test_a_bad_value_of_a_source_is_named_with_its_field_and_row(tutti, field, value, fact):
    fields = baskets(23, seed=0)
    fields[field][13] = value
    write_folder(tutti, "train", fields)
    write_folder(tutti, "test", baskets(7, seed=1))
    tutti.write("job.yaml", BASKETS)
    host(tutti, "train").assert_error("the training source", field, "row 13", fact)


def test_a_data_source_has_no_other_fields(tutti):
    tutti.write("job.yaml", BASKETS)
    host(tutti, "train-unnamed").assert_error("the training source", "DataSource", "shopper", "FieldSource")


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp64", 1e-11)])
def test_each_caller_of_predict_fields_gets_what_tutti_predict_gives(tutti, precision, tolerance):
    train_on_files(tutti, precision=precision)
    write_file(tutti, "new", new_inputs())
    write_folder(tutti, "new", new_inputs())
    tutti("predict", "out", "--data", "new.h5", "--out", "expected.h5").assert_done()
    with h5py.File(tutti.folder / "expected.h5") as file:
        expected = {name: file[name][()].ravel() for name in ("where", "amount")}

    assert host(tutti, "predict").assert_done().stdout.splitlines() == [
        "input: shopper 2 3",
        "input: basket 4",
        "output: where 3 post shop web",
        "output: amount 2",
    ]
    assert_close({path.name: np.fromfile(path) for path in (tutti.folder / "predicted").iterdir()}, expected, tolerance)


@pytest.mark.parametrize(
    ("step", "changes", "facts"),
    [
        ("predict", {"basket": None}, ["basket", "not given"]),
        ("predict", {"trolley": np.zeros((17, 4))}, ["no input", "trolley"]),
        ("predict", {"basket": np.zeros((16, 4))}, ["17 samples", "shopper", "16", "basket"]),
        ("predict", {"basket": np.zeros((17, 3))}, ["51 values", "[4]", "basket"]),
        ("predict", {"basket": np.full((17, 4), 11)}, ["id 11", "0 to 10"]),
        ("predict-unnamed", {}, ["2 inputs", "predict_fields"]),
    ],
    ids=["missing", "unknown", "uneven", "part of a sample", "bad id", "no names"],
)
def test_a_predictor_names_what_is_wrong_with_its_inputs(tutti, step, changes, facts):
    train_on_files(tutti)
    write_folder(tutti, "new", {name: array for name, array in (new_inputs() | changes).items() if array is not None})
    host(tutti, step).assert_error(*facts)

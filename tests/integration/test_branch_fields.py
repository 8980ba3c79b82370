"""Named fields: which are read, from where, and how they are normalised."""

import numpy as np
import pytest

from harness import mentions
from jets import (
    ROUNDING,
    TAGGING,
    jet_job,
    jet_outputs,
    jets,
    job_on,
    layer,
    predicted,
    train_jets,
    write,
    write_jet_files,
)
from jobs import MLP, classified, job
from trained import evaluate, predict
from weights import assert_close, assert_same_bits

data = pytest.fixture(write_jet_files, autouse=True)
finished = pytest.fixture(train_jets, scope="module")


def test_the_short_form_and_its_long_form_give_the_same_bits(tutti):
    features, labels = classified()
    tutti.write_data(features, labels)
    short = tutti.train(job())
    fields = {"x": {"dataset": "features"}, "y": {"dataset": "labels"}}
    config = job({"input": None, "target": None, "fields": fields}, model=[layer("linear", "x", units=7), *MLP[1:]])
    del config["loss"]
    long = tutti.train(config | {"losses": [{"type": "cross_entropy", "output": 2, "target": "y", "weight": 1}]})
    assert_same_bits(long.weights, short.weights)
    assert long.column("score") == short.column("score")
    assert [event for event in long.events() + short.events() if "losses" in event] == []
    assert predicted(tutti, short.output, "--data", "train.h5").keys() == {"predictions"}
    assert predict(tutti, long.output).tobytes() == predict(tutti, short.output).tobytes()


def test_the_first_layer_takes_the_only_field_that_no_loss_uses(tutti):
    fields = {name: jets()[name] for name in ("flavour", "importance", "jet")}
    runs = [
        tutti.train(job_on(tutti, fields, [layer("linear", source, units=3, name="tagger")], [TAGGING]))
        for source in (None, "jet")
    ]
    assert_same_bits(runs[0].weights, runs[1].weights)


def test_a_field_that_nothing_uses_is_not_read(tutti, finished):
    run = tutti.train(jet_job(fields={"spare": {"dataset": "not_in_the_file"}}))
    assert mentions(run.result.text, "spare")
    assert_same_bits(run.weights, finished.weights)


def test_the_recorded_run_file_gives_the_same_bits(tutti, finished):
    assert_same_bits(tutti.train(finished.run_file | {"output": "again"}).weights, finished.weights)


def test_each_field_may_have_its_own_files(tutti, finished):
    def apart(split, fields):
        for name, values in fields.items():
            write(tutti, {name: values}, f"{split}-{name}.h5")
        return {name: f"{split}-{name}.h5" for name in fields}

    files = {"train": apart("train", jets()), "validation": apart("valid", jets(17, seed=1))}
    for index, images in enumerate(np.split(jets()["image"], [9])):
        write(tutti, {"image": images}, f"images-{index}.h5")
    files["train"]["image"] = "images-*.h5"
    run = tutti.train(jet_job(files))
    assert_same_bits(run.weights, finished.weights)
    assert evaluate(tutti, run.output)["loss"] == pytest.approx(finished.column("loss", "validation")[-1], rel=ROUNDING)

    outputs = predicted(tutti, run.output, "--data", "jet=train-jet.h5", "--data", "image=images-*.h5")
    np.testing.assert_allclose(outputs["tagger"], jet_outputs(run.weights, jets())["tagger"], atol=ROUNDING)


@pytest.mark.parametrize("name", ["image", "energy", "importance"])
def test_fields_of_unequal_length_are_refused(tutti, name):
    write(tutti, jets() | {name: jets(19)[name]})
    tutti.attempt(jet_job()).assert_error(name, "19", "23")


def test_each_field_is_normalised_by_its_own_statistics(tutti):
    raw = jets()
    raw |= {"jet": 3 * raw["jet"] + np.arange(5), "image": 9 * raw["image"] - 4, "energy": 20 * raw["energy"] + 100}
    axes = {"jet": 0, "image": (0, 2, 3), "energy": 0}
    write(tutti, raw)
    run = tutti.train(jet_job(fields={name: {"mean": "auto", "std": "auto"} for name in axes}), ranks=2)
    outputs = predicted(tutti, run.output, "--data", "train.h5")

    scaled = raw | {
        name: (raw[name] - raw[name].mean(over, keepdims=True)) / raw[name].std(over, keepdims=True)
        for name, over in axes.items()
    }
    write(tutti, scaled)
    assert_close(run.weights, tutti.train(jet_job()).weights, 1e-9)
    expected = jet_outputs(run.weights, scaled)
    np.testing.assert_allclose(outputs["tagger"], expected["tagger"], atol=1e-9)
    energies = expected["calibration"] * raw["energy"].std() + raw["energy"].mean()
    np.testing.assert_allclose(outputs["calibration"], energies, rtol=1e-9)


def test_streamed_fields_stay_paired(tutti):
    write(tutti, jets(3000))
    cached = tutti.train(jet_job({"batch_size": 250}, train={"epochs": 1}))
    streamed = tutti.train(cached.run_file | {"output": "streamed"}, "--set=data.memory=256KiB")
    assert_same_bits(streamed.weights, cached.weights)


@pytest.mark.parametrize("dtype", ["f8", "u1"])
def test_one_field_may_be_input_and_target(tutti, dtype):
    values = np.random.default_rng(0).uniform(0, 255, (23, 5)).astype(dtype)
    read = {"dataset": "values", "mean": "auto", "std": "auto"}
    decoder = ["tanh", layer("linear", units=5)]
    model, losses = [layer("linear", "values", units=2), *decoder], [{"type": "mse", "target": "values"}]
    once = tutti.train(job_on(tutti, {"values": values}, model, losses, {"fields": {"values": read}}))
    two_fields = job({"input": read, "target": read, "batch_size": 7}, model=[layer("linear", units=2), *decoder])
    twice = tutti.train(two_fields | {"loss": "mse", "precision": "fp64", "optimizer": jet_job()["optimizer"]})
    assert_close(once.weights, twice.weights, ROUNDING)
    np.testing.assert_allclose(predict(tutti, once.output), predict(tutti, twice.output), rtol=1e-9)


def test_a_field_named_input_is_not_read_unless_a_layer_takes_it(tutti):
    model = [layer("sequential", layers=[layer("linear", "jet", units=1)])]
    run = tutti.train(
        jet_job(fields={"input": {"dataset": "absent"}}, model=model, losses=[{"type": "mse", "target": "energy"}])
    )
    assert predicted(tutti, run.output, "--data", "valid.h5")["predictions"].shape == (17, 1)

"""Every layer, loss and optimizer gives what PyTorch gave in float64. tests/golden has the cases and their maker."""

import re

import h5py
import numpy as np
import pytest
import yaml

import weights
from harness import ROOT
from jobs import classified, job

FOLDER = ROOT / "tests" / "golden"
LISTING = yaml.safe_load((FOLDER / "cases.yaml").read_text())
CASES = {name: LISTING["defaults"] | case for name, case in LISTING["cases"].items()}
TOLERANCES = {"fp64": 1e-12, "fp32": 1e-5}


@pytest.fixture(scope="module")
def golden():
    return weights.load(FOLDER / "golden.safetensors")


def under(tensors, prefix):
    return {name.removeprefix(f"{prefix}/"): value for name, value in tensors.items() if name.startswith(f"{prefix}/")}


def run_file(case):
    fields = {name: {"dataset": name} | field.get("read", {}) for name, field in case["samples"].items()}
    named = fields if fields.keys() == {"input", "target"} else {"fields": fields}
    data = case["data"] | named | {"train": "train.h5", "validation": "train.h5"}
    return {key: value for key, value in case.items() if key != "samples"} | {"data": data, "checkpoint": False}


def layer_kinds(layers):
    for layer in layers:
        ((kind, options),) = ({layer: {}} if isinstance(layer, str) else layer).items()
        yield kind
        for inner in (options.get("layers", []), options.get("shortcut", []), *options.get("branches", [])):
            yield from layer_kinds(inner)


def loss_types(case):
    return [loss if isinstance(loss, str) else loss["type"] for loss in case.get("losses") or [case["loss"]]]


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("name", CASES)
def test_training_and_prediction_match_pytorch(tutti, golden, name, precision):
    expected, tolerance = under(golden, name), TOLERANCES[precision]
    with h5py.File(tutti.folder / "train.h5", "w") as file:
        file.update(under(expected, "data"))
    init = tutti.write_weights(under(expected, "start"))
    run = tutti.train(run_file(CASES[name]) | {"precision": precision, "init": init})

    np.testing.assert_allclose(run.column("score"), expected["scores"], rtol=tolerance)
    weights.assert_close(run.weights, under(expected, "trained"), tolerance)

    means, validation = under(expected, "validation"), run.events("validation")[-1]
    if len(means) > 1:
        assert validation["losses"] == pytest.approx({key: mean.item() for key, mean in means.items()}, rel=tolerance)
    assert validation["loss"] == pytest.approx(expected["validation_loss"].item(), rel=tolerance)

    tutti("predict", run.output, "--data", "train.h5", "--out", "predicted.h5").assert_done()
    outputs = under(expected, "outputs")
    with h5py.File(tutti.folder / "predicted.h5") as file:
        predicted = {key: file[key if len(outputs) > 1 else "predictions"][()] for key in outputs}
    weights.assert_close(predicted, outputs, tolerance)


@pytest.mark.parametrize(
    ("unknown", "used_by"),
    [
        ({"model": ["unknown"]}, lambda case: layer_kinds(case["model"])),
        ({"loss": "unknown"}, loss_types),
        ({"optimizer": {"type": "unknown"}}, lambda case: [case["optimizer"]["type"]]),
    ],
    ids=["layers", "losses", "optimizers"],
)
def test_all_that_the_program_knows_has_a_case(tutti, unknown, used_by):
    tutti.write_data(*classified())
    result = tutti.attempt(job(**unknown))
    result.assert_error("unknown")
    known = set(re.search(r"The choices are: (.*)", result.stderr)[1].split(", "))
    assert known - {kind for case in CASES.values() for kind in used_by(case)} == set()

"""Runs `tutti evaluate` and `tutti predict` on a training run's folder."""

import json

import h5py
import numpy as np

from harness import refuse_constant
from jobs import job

FROZEN = {"type": "sgd", "lr": 0}


def evaluate(tutti, folder, *flags, **launch):
    result = tutti("evaluate", folder, "--json", *flags, **launch).assert_done()
    return json.loads(result.stdout, parse_constant=refuse_constant)


def predict(tutti, folder, *flags, data=("train.h5",), **launch):
    tutti("predict", folder, "--data", *data, "--out", "predicted.h5", "--overwrite", *flags, **launch).assert_done()
    with h5py.File(tutti.folder / "predicted.h5") as file:
        return file["predictions"][()]


def train_identity(tutti, outputs, targets, data=None, **sections):
    """A run whose model hands on its input, so that a test chooses the outputs. Images have their channels first."""
    tutti.write_data(outputs, targets)
    if outputs.ndim == 4:
        width = outputs.shape[1]
        layer, weight = {"conv2d": {"channels": width, "kernel": 1, "bias": False}}, np.eye(width)[..., None, None]
    else:
        width = outputs.shape[-1]
        layer, weight = {"linear": {"units": width, "bias": False}}, np.eye(width)
    before = sections.pop("before", [])
    defaults = {
        "model": [*before, layer],
        "init": tutti.write_weights({f"{len(before)}.weight": weight}),
        "optimizer": FROZEN,
        "train": {"iterations": 1},
        "checkpoint": False,
    }
    return tutti.train(job({"validation": "train.h5", "batch_size": 64} | (data or {}), **defaults | sections))


def softmax(logits, axis=-1):
    odds = np.exp(logits - logits.max(axis, keepdims=True))
    return odds / odds.sum(axis, keepdims=True)

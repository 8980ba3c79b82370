"""A job with two inputs and two outputs, and the same model in NumPy."""

import h5py
import numpy as np
import yaml

from harness import Tutti
from trained import softmax

JETS = """\
precision: fp64
data:
  train: train.h5
  batch_size: 7
  fields:
    jet: {dataset: jet}
    image: {dataset: image}
    flavour: {dataset: flavour}
    energy: {dataset: energy}
    importance: {dataset: importance}
model:
  - linear: {units: 6, from: jet, name: dense}
  - conv2d: {channels: 2, kernel: 3, from: image, name: cells}
  - flatten: {name: flat}
  - concat: {from: [dense, flat], axis: 0}
  - tanh: {name: trunk}
  - linear: {units: 3, name: tagger}
  - linear: {units: 1, from: trunk, name: calibration}
losses:
  - {type: cross_entropy, output: tagger, target: flavour, sample_weight: importance}
  - {type: mse, output: calibration, target: energy, weight: 0.5}
optimizer: {type: sgd, lr: 0.05, momentum: 0.9}
train: {epochs: 2}
"""
TAGGING, CALIBRATING = yaml.safe_load(JETS)["losses"]
IN_ORDER = {"shuffle": False}
PLAIN_SGD = {"type": "sgd", "lr": 0.1}
ADAM = {"type": "adam", "lr": 0.01, "eps": 0.001}
ROUNDING = 1e-11


def jets(rows=23, seed=0):
    """In batches of 7, the last has 2 samples, which leaves the third of three ranks with none."""
    random = np.random.default_rng(seed)
    return {
        "jet": random.normal(size=(rows, 5)),
        "image": random.normal(size=(rows, 2, 4, 5)),
        "flavour": random.integers(3, size=rows),
        "energy": random.normal(size=(rows, 1)),
        "importance": random.uniform(0.1, 3, size=rows),
    }


def rows_of(fields, rows):
    return {name: values[rows] for name, values in fields.items()}


def write(tutti, fields, name="train.h5"):
    with h5py.File(tutti.folder / name, "w") as file:
        file.update(fields)


def jet_job(data=None, fields=None, **sections):
    """`data` adds to that section and `fields` to each field; any other section is replaced whole."""
    config = yaml.safe_load(JETS)
    config["data"] |= data or {}
    for name, keys in (fields or {}).items():
        config["data"]["fields"].setdefault(name, {}).update(keys)
    return config | sections


def job_on(tutti, fields, model, losses, data=None, **sections):
    """Writes the arrays, and gives a job that has a field for each."""
    write(tutti, fields)
    named = {"fields": {name: {"dataset": name} for name in fields}}
    return jet_job(named | (data or {}), model=model, losses=losses, **sections)


def layer(kind, source=None, **options):
    return {kind: options if source is None else {"from": source} | options}


def jet_outputs(weights, fields):
    def linear(name, x):
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    windows = np.lib.stride_tricks.sliding_window_view(fields["image"], (3, 3), axis=(2, 3))
    cells = np.einsum("nchwij,kcij->nkhw", windows, weights["cells.weight"]) + weights["cells.bias"][:, None, None]
    trunk = np.tanh(np.concatenate([linear("dense", fields["jet"]), cells.reshape(len(cells), -1)], 1))
    return {"tagger": linear("tagger", trunk), "calibration": linear("calibration", trunk)}


def jet_losses(weights, fields):
    outputs = jet_outputs(weights, fields)
    surprise = -np.log(np.take_along_axis(softmax(outputs["tagger"]), fields["flavour"][:, None], 1)[:, 0])
    return {
        "tagger": np.average(surprise, weights=fields["importance"]),
        "calibration": np.mean((outputs["calibration"] - fields["energy"]) ** 2),
    }


def total(losses):
    return losses["tagger"] + 0.5 * losses["calibration"]


def accuracy(weights, fields):
    return np.mean(jet_outputs(weights, fields)["tagger"].argmax(1) == fields["flavour"])


def predicted(tutti, folder, *flags, **launch):
    tutti("predict", folder, "--out", "predicted.h5", "--overwrite", *flags, **launch).assert_done()
    with h5py.File(tutti.folder / "predicted.h5") as file:
        return {name: dataset[()] for name, dataset in file.items()}


def write_jet_files(tutti):
    write(tutti, jets())
    write(tutti, jets(17, seed=1), "valid.h5")


def train_jets(tmp_path_factory):
    """On one rank, with validation."""
    tutti = Tutti(tmp_path_factory.mktemp("jets"))
    write_jet_files(tutti)
    return tutti.train(jet_job({"validation": "valid.h5"}))

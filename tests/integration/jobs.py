"""Tiny seeded data sets, and run files that fit them."""

import numpy as np

FEATURES = 5
CLASSES = 3
MLP = [{"linear": {"units": 7}}, "tanh", {"linear": {"units": CLASSES}}]
IMAGE = (3, 9, 7)
CONVNET = [
    {"conv2d": {"channels": 5, "kernel": 3, "padding": 1}},
    "silu",
    {"dropout": {"rate": 0.2}},
    {"conv2d": {"channels": 17, "kernel": [3, 2], "stride": [2, 1]}},
    "gelu",
    {"avg_pool2d": {"kernel": 2}},
    "flatten",
    {"dropout": {"rate": 0.3}},
    {"linear": {"units": CLASSES}},
]
# Slow enough for a few thousand iterations to be watched from outside.
WIDE_MLP = [{"linear": {"units": 256}}, "tanh", {"linear": {"units": 256}}, "tanh", {"linear": {"units": CLASSES}}]


def classified(rows=20, shape=(FEATURES,), seed=0):
    random = np.random.default_rng(seed)
    return random.normal(size=(rows, *shape)), random.integers(CLASSES, size=rows)


def job(data=None, **sections):
    """`data` adds to that section; any other section is replaced whole."""
    source = {"train": "train.h5", "input": {"dataset": "features"}, "target": {"dataset": "labels"}, "batch_size": 8}
    defaults = {
        "data": {key: value for key, value in (source | (data or {})).items() if value is not None},
        "model": MLP,
        "loss": "cross_entropy",
        "optimizer": {"type": "sgd", "lr": 0.1},
        "train": {"epochs": 2},
    }
    return defaults | sections

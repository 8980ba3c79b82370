"""`batch_norm: {sync: true}` on several ranks."""

import numpy as np
import pytest

import reference
from jobs import CLASSES, FEATURES, IMAGE, classified, job
from weights import assert_close

TOLERANCE = 1e-9
SYNCED = {"batch_norm": {"sync": True}}
MOMENTUM = {"type": "sgd", "lr": 0.05, "momentum": 0.9}


def conv(channels, **options):
    return {"conv2d": {"channels": channels, "kernel": 3, "padding": 1, "bias": False, **options}}


RESNET = [
    SYNCED,
    conv(5),
    SYNCED,
    "relu",
    {"residual": {"layers": [conv(5), SYNCED, "relu", conv(5), SYNCED]}},
    "relu",
    {"residual": {"layers": [conv(8, stride=2), SYNCED], "shortcut": [conv(8, stride=2), SYNCED]}},
    "relu",
    "global_avg_pool",
    {"linear": {"units": CLASSES}},
]


@pytest.mark.parametrize("sync", [{}, {"every": 2}, {"every": 4, "shared_memory": False}], ids=str)
def test_any_number_of_ranks_gives_the_same_weights(tutti, sync):
    # Three ranks get shares of 3, 3 and 2, and then of 1, 1 and 0.
    tutti.write_data(*classified(18, IMAGE))
    config = job({"validation": "train.h5"}, model=RESNET, optimizer=MOMENTUM, precision="fp64", sync=sync)
    alone = tutti.train(config)
    for ranks in (2, 3):
        run = tutti.train(config, ranks=ranks)
        assert_close(run.weights, alone.weights, TOLERANCE)
        assert run.column("loss", "validation") == pytest.approx(alone.column("loss", "validation"))


def step_together(config, replicas, x, y):
    """One step of each replica with a share, for a model of linear, batch_norm and linear."""
    shares = np.array_split(np.arange(len(x)), len(replicas))
    hidden = [x[rows] @ replica.tensors["0.weight"].T for replica, rows in zip(replicas, shares, strict=True)]
    hidden = np.concatenate(hidden)
    spread = np.sqrt(hidden.var(0) + 1e-5)
    unit = (hidden - hidden.mean(0)) / spread
    dy, parts = np.zeros_like(unit), []
    for replica, rows in zip(replicas, shares, strict=True):
        tensors = replica.tensors
        for name, seen in (("1.running_mean", hidden.mean(0)), ("1.running_var", hidden.var(0, ddof=1))):
            tensors[name] += 0.1 * (seen - tensors[name])
        normed = unit[rows] * tensors["1.weight"] + tensors["1.bias"]
        loss, count, dz = reference.summed_loss(config, normed @ tensors["2.weight"].T, y[rows])
        dy[rows] = dz @ tensors["2.weight"]
        gradients = {"2.weight": dz.T @ normed, "1.weight": (dy * unit)[rows].sum(0), "1.bias": dy[rows].sum(0)}
        parts.append((loss, count, gradients))
    centred = (dy - dy.mean(0) - unit * (dy * unit).mean(0)) / spread
    for replica, rows, part in zip(replicas, shares, parts, strict=True):
        part[2]["0.weight"] = (centred[rows] * replica.tensors["1.weight"]).T @ x[rows]
        if len(rows):
            replica.step([part], config["optimizer"]["lr"])


def test_replicas_that_step_alone_share_the_sums_of_both_passes(tutti):
    x, y = classified(18)
    tutti.write_data(x, y)
    model = [{"linear": {"units": 7, "bias": False}}, SYNCED, {"linear": {"units": CLASSES, "bias": False}}]
    sync = {"average": "parameters", "every": 3}
    config = job({"shuffle": False}, model=model, optimizer=MOMENTUM, precision="fp64", sync=sync)
    start = reference.random_weights(config, FEATURES)
    replicas = [reference.Replica(config, start) for _ in range(3)]
    for _epoch in range(2):
        for first in (0, 8, 16):
            step_together(config, replicas, x[first : first + 8], y[first : first + 8])
        reference.average(replicas, range(3), reference.Replica.arrays)
    run = tutti.train(config | {"init": tutti.write_weights(start)}, ranks=3)
    assert_close(run.weights, replicas[0].tensors, TOLERANCE)

"""fp64 runs against the NumPy trainer: weights, scores, learning rates and validation."""

import numpy as np
import pytest

import reference
from jobs import CLASSES, FEATURES, classified, job
from weights import assert_close

TOLERANCE = 1e-9
HEAD = {"linear": {"units": CLASSES}}
NORM_LAST = [{"linear": {"units": 7}}, "tanh", "batch_norm", HEAD]
NORM_FIRST = [{"linear": {"units": 7, "bias": False}}, {"batch_norm": {"eps": 0.01, "momentum": 0.3}}, "tanh", HEAD]
WEIGHTED = {"type": "cross_entropy", "class_weights": [0.2, 1.0, 3.0]}
MOMENTUM = {"type": "sgd", "lr": 0.05, "momentum": 0.9}

LOSSES = [
    "cross_entropy",
    {"type": "cross_entropy", "label_smoothing": 0.2},
    WEIGHTED,
    WEIGHTED | {"label_smoothing": 0.2},
    "binary_cross_entropy",
    {"type": "binary_cross_entropy", "pos_weight": 2.5},
    "mse",
    "mae",
    "huber",
    {"type": "huber", "delta": 0.3},
]
OPTIMIZERS = [
    {"type": "sgd"},
    {"type": "sgd", "momentum": 0.9, "weight_decay": 0.1},
    {"type": "sgd", "momentum": 0.8, "nesterov": True, "weight_decay": 0.1},
    {"type": "sgd", "weight_decay": 0.1, "no_decay": ["biases"]},
    {"type": "sgd", "weight_decay": 0.1, "no_decay": ["norms"]},
    {"type": "sgd", "weight_decay": 0.1, "clip_norm": 0.1},
    {"type": "sgd", "clip_norm": 1000},
    {"type": "adam"},
    {"type": "adam", "betas": [0.7, 0.9], "eps": 0.001, "weight_decay": 0.1},
    {"type": "adamw"},
    {"type": "adamw", "weight_decay": 0.3, "clip_norm": 0.1},
    {"type": "adamw", "weight_decay": 0.3, "no_decay": ["biases", "norms"]},
    {"type": "rmsprop"},
    {"type": "rmsprop", "alpha": 0.8, "eps": 0.001, "momentum": 0.5, "weight_decay": 0.1},
]
SCHEDULES = [
    {"type": "constant", "warmup": 3},
    {"type": "step", "step_size": 4},
    {"type": "step", "step_size": 2, "gamma": 0.5, "warmup": 3},
    {"type": "linear"},
    {"type": "linear", "min_lr": 0.02, "warmup": 2},
    {"type": "cosine"},
    {"type": "cosine", "min_lr": 0.02, "warmup": 2},
]


def label(value):
    return "-".join(f"{key}={item}" for key, item in value.items()) if isinstance(value, dict) else None


def exact(data=None, **sections):
    return job({"shuffle": False, "validation": "test.h5"} | (data or {}), precision="fp64", **sections)


def samples(config, rows, seed):
    x, y = classified(rows, seed=seed)
    kind, random = reference.loss_options(config)["type"], np.random.default_rng(seed + 100)
    if kind == "binary_cross_entropy":
        return x, random.uniform(size=(rows, CLASSES))
    return x, y if kind == "cross_entropy" else random.normal(size=(rows, CLASSES))


def assert_events(events, expected):
    assert [event["iteration"] for event in events] == [event["iteration"] for event in expected]
    for event, wanted in zip(events, expected, strict=True):
        assert {key: event[key] for key in wanted} == pytest.approx(wanted, rel=1e-6)


def check(tutti, config, ranks=1, rows=21, data=None, validation=None, factors=None, env=None):
    data, validation = data or samples(config, rows, 0), validation or samples(config, 11, 1)
    start = reference.random_weights(config, FEATURES)
    expected = reference.train(config, start, data, ranks, validation, factors)
    tutti.write_data(*data)
    tutti.write_data(*validation, name="test.h5")
    run = tutti.train(config | {"init": tutti.write_weights(start)}, ranks=ranks, env=env)

    assert_close(run.weights, expected.weights, TOLERANCE)
    for rank, shares in enumerate(expected.shares):
        wanted = [{"iteration": index, "samples": n, "score": score} for index, (n, score) in enumerate(shares, 1)]
        events = run.events("iteration", rank)
        assert_events(events, wanted)
        assert_events([event for event in events if "averaged_score" in event], expected.windows)
    assert_events(run.events("validation"), expected.validations)
    assert {"accuracy" in event for event in run.events("validation")} == {"accuracy" in expected.validations[0]}
    return run


@pytest.mark.parametrize("loss", LOSSES, ids=label)
def test_loss(tutti, loss):
    check(tutti, exact(loss=loss))


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=label)
def test_optimizer(tutti, optimizer):
    check(tutti, exact(model=NORM_LAST, optimizer=optimizer | {"lr": 0.02}))


@pytest.mark.parametrize("schedule", SCHEDULES, ids=label)
def test_schedule(tutti, schedule):
    check(tutti, exact(schedule=schedule, train={"iterations": 10}))


@pytest.mark.parametrize("average", ["gradients", "parameters"])
def test_schedules_count_optimizer_steps(tutti, average):
    sync = {"average": average, "every": 2}
    check(tutti, exact(schedule={"type": "cosine", "warmup": 2}, sync=sync, train={"iterations": 11}))


def test_a_class_for_each_time_step(tutti):
    data = classified(10, (4, FEATURES))[0], np.random.default_rng(2).integers(CLASSES, size=(10, 4))
    check(tutti, exact(loss=WEIGHTED), data=data, validation=data)


def test_a_class_for_each_pixel(tutti):
    # A 1x1 convolution is a linear layer over the channels of each pixel.
    x, y = classified(10, (FEATURES, 4, 2))[0], np.random.default_rng(2).integers(CLASSES, size=(10, 4, 2))
    config = exact({"validation": None}, model=[HEAD], loss=WEIGHTED)
    start = reference.random_weights(config, FEATURES)
    expected = reference.train(config, start, (np.moveaxis(x, 1, -1), y), 1).weights
    for tensors in (start, expected):
        tensors["0.weight"] = tensors["0.weight"][:, :, None, None]
    tutti.write_data(x, y)
    config |= {"model": [{"conv2d": {"channels": CLASSES, "kernel": 1}}], "init": tutti.write_weights(start)}
    assert_close(tutti.train(config).weights, expected, TOLERANCE)


@pytest.mark.parametrize("shared_memory", [True, False], ids=["shared", "allreduce"])
@pytest.mark.parametrize(
    ("ranks", "average", "every", "rows", "optimizer"),
    [
        (2, "gradients", 1, 21, {"type": "adam", "lr": 0.02}),
        (3, "gradients", 4, 21, {"type": "adamw", "lr": 0.02, "weight_decay": 0.3, "no_decay": ["biases", "norms"]}),
        (3, "gradients", 2, 22, MOMENTUM | {"clip_norm": 0.2, "weight_decay": 0.1}),
        (2, "parameters", 4, 21, {"type": "adam", "lr": 0.02, "clip_norm": 0.2}),
        (3, "parameters", 2, 22, {"type": "rmsprop", "lr": 0.005, "momentum": 0.5}),
        # A last batch of two samples gives batch norm shares of one, and rank 2 an empty one.
        (3, "gradients", 1, 18, MOMENTUM),
        (3, "parameters", 1, 18, MOMENTUM),
        (3, "parameters", 2, 18, MOMENTUM | {"weight_decay": 0.1}),
    ],
    ids=label,
)
def test_sync(tutti, ranks, average, every, rows, optimizer, shared_memory):
    sync = {"average": average, "every": every, "shared_memory": shared_memory}
    schedule = {"type": "linear", "min_lr": 0.001}
    config = exact(model=NORM_FIRST, optimizer=optimizer, schedule=schedule, sync=sync, train={"epochs": 3})
    run = check(tutti, config, ranks, rows)
    assert shared_memory or run.event("start")["shared_memory"] is False


def test_batch_size_per_rank(tutti):
    run = check(tutti, exact({"batch_size": None, "batch_size_per_rank": 3}, loss="huber"), ranks=2)
    assert run.column("samples", rank=1)[:4] == [3, 3, 3, 1]


def test_a_batch_larger_than_the_data_set(tutti):
    assert check(tutti, exact({"batch_size": 64})).column("samples") == [21, 21]


def test_ranks_with_unequal_batch_counts_finish(tutti):
    run = check(tutti, exact({"batch_size": 4}), ranks=2, rows=9)
    assert run.column("samples", rank=1) == [2, 2, 0] * 2


def test_a_rank_that_never_sees_a_sample(tutti):
    run = check(tutti, exact({"batch_size": 2}, sync={"average": "parameters", "every": 2}), ranks=3, rows=5)
    assert run.event("end", rank=2)["samples"] == 0


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_validation_scores_each_sample_once(tutti, ranks):
    run = check(tutti, exact({"batch_size": 4}), ranks, validation=classified(5, seed=1))
    assert run.column("samples", "validation") == [5, 5]


def test_a_window_weighs_batches_of_seven_and_one_by_their_samples(tutti):
    check(tutti, exact({"batch_size": 7}, sync={"every": 2}), ranks=2, rows=8)


@pytest.mark.parametrize("average", ["gradients", "parameters"])
def test_shares_of_light_and_heavy_classes(tutti, average):
    data = classified(8)[0], np.repeat([0, 2], 4)
    check(tutti, exact(loss=WEIGHTED, sync={"average": average}), ranks=2, data=data, validation=data)


@pytest.mark.parametrize("average", ["gradients", "parameters"])
def test_the_last_short_window_is_averaged(tutti, average):
    run = check(tutti, exact(sync={"average": average, "every": 4}, train={"iterations": 6}), ranks=2)
    assert run.column("iteration", "validation") == [4, 6]


@pytest.mark.parametrize("average", ["gradients", "parameters"])
def test_batch_norm_statistics_are_averaged(tutti, average):
    x, y = classified(8)
    x = np.concatenate([half - half.mean(0) + mean for half, mean in ((x[:4], 5), (x[4:], -5))])
    config = exact(model=[{"batch_norm": {"momentum": 0.999}}, HEAD], sync={"average": average})
    run = check(tutti, config, ranks=2, data=(x, y))
    assert abs(run.weights["0.running_mean"]).max() < 1e-4

"""NaN and infinity that arise in a step."""

import h5py
import numpy as np
import pytest

from harness import stand_in
from jobs import classified, job

MODEL = [{"linear": {"units": 4}}, "batch_norm", "tanh", {"linear": {"units": 3}}]


def poisoned_job(tutti, **sections):
    """Row 21, in the second share of the third batch, overflows in the first layer."""
    x, y = classified(40)
    x[21] = 3e38
    tutti.write_data(x, y)
    random = np.random.default_rng(0)
    shapes = {"0.weight": (4, 5), "0.bias": 4, "3.weight": (3, 4), "3.bias": 3}
    shapes |= {f"1.{part}": 4 for part in ("weight", "bias", "running_mean", "running_var")}
    init = tutti.write_weights({name: random.uniform(0.5, 1, shape) for name, shape in shapes.items()})
    defaults = {"model": MODEL, "init": init, "train": {"epochs": 1}, "checkpoint": {"every": 1}}
    return job({"shuffle": False}, **(defaults | sections))


def assert_finite_checkpoints(folder, iterations):
    paths = sorted((folder / "checkpoints").glob("*"))
    assert [path.name for path in paths] == [f"iteration-{number:09}.h5" for number in iterations]
    for path in paths:
        with h5py.File(path) as file:
            assert all(np.isfinite(data[()]).all() for data in file["weights"].values())


@pytest.mark.parametrize(
    ("sync", "gpus", "kept"),
    [({}, 0, [1, 2]), ({"every": 2}, 0, [2]), ({"average": "parameters", "every": 5}, 0, []), ({}, 2, [1, 2])],
    ids=str,
)
def test_all_ranks_stop_and_the_first_op_is_named(tutti, sync, gpus, kept):
    result = tutti.attempt(poisoned_job(tutti, sync=sync), ranks=2, env=stand_in(gpus) if gpus else None)
    result.assert_error("iteration 3", "rank 1", "linear", "layer 0", status=1)
    assert_finite_checkpoints(tutti.folder / "out", kept)
    assert not (tutti.folder / "out" / "model.safetensors").exists()


def test_the_op_is_found_though_a_gpu_has_moved_on_to_later_batches(tutti):
    result = tutti.attempt(poisoned_job(tutti, checkpoint=False), ranks=2, env=stand_in(2))
    result.assert_error("iteration 3", "rank 1", "linear", "layer 0", status=1)


@pytest.mark.parametrize(
    ("optimizer", "checkpoint", "facts"),
    [
        ({"clip_norm": 1}, False, ["iteration 1", "linear_weight_gradient", "layer 0"]),
        ({}, False, ["iteration 2", "update", "layer 0"]),
        ({}, {"every": 1}, ["0.weight", "NaN"]),
    ],
)
def test_a_gradient_that_overflows_under_a_finite_loss_is_caught(tutti, optimizer, checkpoint, facts):
    tutti.write_data(np.full((1, 1), 1e30), np.full(1, 1e15))
    config = job(
        model=[{"linear": {"units": 1, "bias": False}}],
        loss="mse",
        optimizer={"type": "sgd"} | optimizer,
        init=tutti.write_weights({"0.weight": np.zeros((1, 1))}),
        checkpoint=checkpoint,
        train={"epochs": 1 if checkpoint else 2},
    )
    tutti.attempt(config).assert_error(*facts, status=1)
    assert_finite_checkpoints(tutti.folder / "out", [])


@pytest.mark.parametrize(("sync", "gpus"), [({}, 0), ({"shared_memory": False}, 0), ({}, 2)], ids=str)
def test_a_skipped_step_is_as_if_its_batch_were_not_there(tutti, sync, gpus):
    config = poisoned_job(tutti, sync=sync, train={"epochs": 1, "on_nan": "skip"})
    config["optimizer"]["momentum"] = 0.9
    env = stand_in(gpus) if gpus else None
    run = tutti.train(config, ranks=2, env=env)
    for rank in range(2):
        assert [event["iteration"] for event in run.events("iteration", rank) if event.get("skipped")] == [3]
    tutti.write_data(*(np.delete(array, slice(16, 24), axis=0) for array in classified(40)))
    for name, values in tutti.train(config, ranks=2, env=env).weights.items():
        np.testing.assert_array_equal(run.weights[name], values, err_msg=name)


def test_replicas_that_step_alone_skip_alone(tutti):
    config = poisoned_job(tutti, sync={"average": "parameters", "every": 2}, train={"epochs": 1, "on_nan": "skip"})
    run = tutti.train(config, ranks=2)
    assert [
        [event["iteration"] for event in run.events("iteration", rank) if event.get("skipped")] for rank in range(2)
    ] == [[], [3]]
    assert all(np.isfinite(values).all() for values in run.weights.values())


def test_an_outlier_that_overflows_only_in_the_statistics_is_skipped(tutti):
    config = poisoned_job(tutti, train={"epochs": 1, "on_nan": "skip"})
    x, y = classified(40)
    x[21] = 3e21
    tutti.write_data(x, y)
    run = tutti.train(config, ranks=2)
    assert [event["iteration"] for event in run.events("iteration") if event.get("skipped")] == [3]


def test_a_skipped_window_leaves_nothing_in_a_sparse_tables_next_one(tutti):
    tutti.write_data(np.arange(6), np.array([0, 0, 0, 3e38, 0, 0]))
    config = job(
        {"batch_size": 1, "shuffle": False},
        model=[{"embedding": {"rows": 6, "width": 1, "sparse": True}}],
        loss="mse",
        sync={"every": 4},
        train={"epochs": 1, "on_nan": "skip"},
    )
    assert [event["iteration"] for event in tutti.train(config).events("iteration") if event.get("skipped")] == [4]


def test_skipping_gives_up_when_no_step_is_left(tutti):
    config = poisoned_job(tutti, train={"iterations": 10_000, "on_nan": "skip"}, checkpoint=False)
    tutti.write_data(np.full((8, 5), 3e38), classified(8)[1])
    tutti.attempt(config, ranks=2).assert_error("iteration 100", "linear", status=1)

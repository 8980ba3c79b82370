"""A branching model on any number of ranks, in any precision, and across a resume."""

import json

import numpy as np
import pytest

from harness import stand_in
from jets import (
    ADAM,
    CALIBRATING,
    IN_ORDER,
    PLAIN_SGD,
    ROUNDING,
    TAGGING,
    jet_job,
    jets,
    layer,
    rows_of,
    train_jets,
    write,
    write_jet_files,
)
from weights import assert_close, assert_same_bits

data = pytest.fixture(write_jet_files, autouse=True)
finished = pytest.fixture(train_jets, scope="module")


def mean_of(runs):
    return {name: np.mean([run.weights[name] for run in runs], 0) for name in runs[0].weights}


@pytest.mark.parametrize(
    ("ranks", "sync"),
    [(2, {}), (3, {}), (3, {"shared_memory": False}), (3, {"shard_optimizer": True, "shared_memory": False})],
)
def test_any_rank_count_gives_the_same_weights_and_losses(tutti, finished, ranks, sync):
    run = tutti.train(jet_job({"validation": "valid.h5"}, sync=sync), ranks=ranks)
    assert run.column("samples", rank=ranks - 1)[3] == (0 if ranks == 3 else 1)
    assert_close(run.weights, finished.weights, ROUNDING)
    assert run.column("averaged_score") == pytest.approx(finished.column("averaged_score"), rel=ROUNDING)
    for got, expected in zip(run.events("validation"), finished.events("validation"), strict=True):
        assert got["losses"] == pytest.approx(expected["losses"], rel=ROUNDING)


@pytest.mark.parametrize("ranks", [2, 3])
def test_gradient_accumulation_ignores_the_rank_count(tutti, ranks):
    config = jet_job(sync={"every": 3}, optimizer=ADAM | {"clip_norm": 0.5})
    assert_close(tutti.train(config, ranks=ranks).weights, tutti.train(config).weights, ROUNDING)


def runs_on(tutti, config, *row_lists):
    """A run on one rank for each list of rows."""
    runs = []
    for rows in row_lists:
        write(tutti, rows_of(jets(), rows), "part.h5")
        runs.append(tutti.train(config, "--set=data.train=part.h5"))
    return runs


def test_gradient_accumulation_takes_the_means_of_each_batch(tutti):
    one_step = jet_job(IN_ORDER, optimizer=PLAIN_SGD, train={"iterations": 1})
    both = tutti.train(one_step | {"train": {"iterations": 2}, "sync": {"every": 2}}, ranks=2)
    assert_close(both.weights, mean_of(runs_on(tutti, one_step, np.r_[0:7], np.r_[7:14])), ROUNDING)


def test_gradient_accumulation_counts_each_sample_of_a_short_batch_once(tutti):
    losses = [{key: value for key, value in TAGGING.items() if key != "sample_weight"}, CALIBRATING]
    accumulated = tutti.train(jet_job(losses=losses, sync={"every": 4}), ranks=2)
    assert_close(accumulated.weights, tutti.train(jet_job({"batch_size": 23}, losses=losses)).weights, ROUNDING)


def test_local_sgd_takes_the_means_of_each_local_batch(tutti):
    alone = jet_job(IN_ORDER | {"batch_size": 4}, train={"iterations": 2})
    local_sgd = {"sync": {"average": "parameters", "every": 2}}
    together = tutti.train(alone | local_sgd, "--set=data.batch_size=8", ranks=2)
    assert_close(together.weights, mean_of(runs_on(tutti, alone, np.r_[0:4, 8:12], np.r_[4:8, 12:16])), ROUNDING)


def test_local_sgd_leaves_out_a_rank_with_an_empty_batch(tutti):
    write(tutti, rows_of(jets(), np.r_[0:2]))
    config = jet_job(IN_ORDER, train={"iterations": 1})
    together = tutti.train(config | {"sync": {"average": "parameters"}}, ranks=3)
    assert_close(together.weights, mean_of(runs_on(tutti, config, [0], [1])), ROUNDING)


@pytest.mark.parametrize(("precision", "device", "tolerance"), [("bf16", "cuda", 1e-2), ("fp16", "cpu", 2e-3)])
def test_mixed_precision_stays_close_to_fp32(tutti, precision, device, tolerance):
    env = stand_in(2) if device == "cuda" else None
    full, mixed = (
        tutti.train(jet_job(precision=each, device=device), ranks=2, env=env) for each in ("fp32", precision)
    )
    assert_close(mixed.weights, full.weights, tolerance)
    assert mixed.column("score") != full.column("score")


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_stopped_run_goes_on_to_the_same_bits(tutti, ranks):
    config = jet_job({"validation": {"fraction": 0.25}}, {"jet": {"mean": "auto"}}, optimizer=ADAM)
    unbroken = tutti.train(config, ranks=ranks)
    assert tutti.attempt(config, "--set=train.time_limit=0.001s", ranks=ranks).status == 75
    resumed = tutti.train(config | {"output": "out"}, ranks=ranks)
    assert resumed.events("start")[-1]["resumed_from"] > 0
    assert_same_bits(resumed.weights, unbroken.weights)
    for kind in ("iteration", "validation"):
        assert resumed.column("losses", kind) == unbroken.column("losses", kind)


def test_a_changed_loss_needs_resume(tutti):
    config, longer = jet_job(output="out"), ("--set=train.epochs=3", "--set=losses.1.weight=2")
    tutti.train(config)
    tutti.attempt(config, *longer).assert_error("losses", "weight", "--resume")
    last = tutti.train(config, *longer, "--resume").events("iteration")[-1]
    assert last["score"] == pytest.approx(last["losses"]["tagger"] + 2 * last["losses"]["calibration"])


@pytest.mark.parametrize("name", ["image", "importance"])
def test_changed_values_in_any_field_are_noticed(tutti, name):
    tutti.train(jet_job(output="out"))
    write(tutti, jets() | {name: jets(seed=2)[name]})
    tutti.attempt(jet_job(), "--set=train.epochs=3").assert_error("train.h5", "--overwrite")


def test_a_short_last_batch_computes_no_padding(tutti):
    """With a profile, the work that was done shows: 23 samples an epoch, and not 4 batches of 7."""
    model = [layer("linear", "jet", units=1, bias=False, name="only")]
    config = jet_job(model=model, losses=[{"type": "mse", "target": "energy"}], train={"iterations": 7})
    run = tutti.train(config, "--profile")
    profile = json.loads((run.output / "profile/ops.json").read_text())
    (forward,) = (op for op in profile["ops"] if op["op"] == "linear")
    assert forward["calls"] == 4
    assert 1e6 * forward["gflops"] * forward["total_ms"] == pytest.approx(2 * 5 * 23)

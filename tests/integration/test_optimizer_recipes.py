"""Schedules, parameter groups, the moving average, LAMB and Muon: on several ranks, resumed and misused."""

import json

import h5py
import numpy as np
import pytest

import weights
from faults import history
from harness import stand_in
from jobs import MLP, classified, job
from test_checkpoints import go_back_to
from weights import assert_close, assert_same_bits

NORMED = [{"linear": {"units": 40}}, "layer_norm", "tanh", {"linear": {"units": 9}}, "tanh", {"linear": {"units": 3}}]
GROUPS = [{"match": "0", "lr": 0.003, "weight_decay": 0.3}]
ADAMW = {"type": "adamw", "lr": 0.01, "eps": 0.001, "weight_decay": 0.1, "groups": GROUPS}
LAMB = ADAMW | {"type": "lamb"}
MUON = ADAMW | {"type": "muon", "adamw_for": "5"}
PLATEAU = {"type": "plateau", "factor": 0.5, "patience": 1, "cooldown": 1, "threshold": 0.5}
LOCAL = {"average": "parameters", "every": 2}
SPARSE = [{"embedding": {"rows": 9, "width": 4, "sparse": True}}, "flatten", {"linear": {"units": 3}}]


def recipe(tutti, **sections):
    tutti.write_data(*classified(27))
    defaults = {
        "model": NORMED,
        "optimizer": ADAMW,
        "schedule": PLATEAU,
        "ema": {"decay": 0.8},
        "train": {"iterations": 16, "validate_every": 2},
        "checkpoint": {"every": 2, "keep": 9},
    }
    return job({"validation": "train.h5"}, **(defaults | sections))


def on(nodes):
    return {"ranks": len(nodes), "env": {"TUTTI_NODES": ",".join(nodes), "OMP_NUM_THREADS": "1"}}


def saved(run, iteration, group):
    with h5py.File(run.output / "checkpoints" / f"iteration-{iteration:09}.h5") as file:
        return {name: data[()] for name, data in file[group].items()}


@pytest.mark.parametrize(
    ("optimizer", "sync", "launch"),
    [
        (ADAMW, {}, "aab"),
        (ADAMW, {"shard_optimizer": True, "every": 2}, "aab"),
        (LAMB, {"every": 2}, "aab"),
        (MUON, {}, "aa"),
        (ADAMW, {"shard_optimizer": True}, "gpus"),
    ],
)
def test_ranks_and_back_ends_give_the_result_of_one_cpu(tutti, optimizer, sync, launch):
    schedule = {"type": "one_cycle"}
    config = recipe(tutti, optimizer=optimizer, sync=sync, schedule=schedule, precision="fp64", checkpoint=False)
    expected = tutti.train(config)
    run = tutti.train(config, **({"ranks": 2, "env": stand_in(2)} if launch == "gpus" else on(launch)))
    assert_close(run.weights, expected.weights, 1e-10)
    assert run.column("loss", "validation") == pytest.approx(expected.column("loss", "validation"), rel=1e-10)


@pytest.mark.parametrize(
    ("optimizer", "sync"),
    [
        (ADAMW, {"shard_optimizer": True}),
        (LAMB, LOCAL | {"outer": True}),
        (MUON, {"compression": "powersgd"}),
        (MUON, LOCAL),
    ],
)
def test_a_resumed_run_has_the_same_bits_and_rates(tutti, optimizer, sync):
    config = recipe(tutti, optimizer=optimizer, sync=sync, output="out")
    run = tutti.train(config, **on("ab"))
    expected, metrics = run.weights, history(run, 2)
    assert sorted(set(run.column("lr"))) == [0.0025, 0.005, 0.01]
    go_back_to(tutti, 6)  # during the cooldown after the first cut
    run = tutti.train(config, **on("ab"))
    assert "resuming after iteration 6" in run.result.stdout
    assert_same_bits(run.weights, expected)
    assert history(run, 2) == metrics


@pytest.mark.parametrize(("sync", "steps"), [({"every": 2}, 1), (LOCAL, 2)])
def test_the_average_warms_up_by_optimizer_steps_and_is_what_other_commands_use(tutti, sync, steps):
    run = tutti.train(recipe(tutti, ema={"decay": 0.45, "warmup": True}, sync=sync, precision="fp64"), ranks=2)
    average = saved(run, 2, "weights")
    for period in range(1, 8):
        kept = min(0.45, (1 + period * steps) / (10 + period * steps)) ** steps
        now = saved(run, 2 * period + 2, "weights")
        average = {name: kept * value + (1 - kept) * now[name] for name, value in average.items()}
    assert_close(run.weights, average, 1e-12)
    assert_same_bits(saved(run, 16, "ema"), run.weights)
    tutti("export", run.output, "--checkpoint", "latest", "--weights", "exported.safetensors").assert_done()
    assert_same_bits(weights.load(tutti.folder / "exported.safetensors"), run.weights)
    scored = tutti("evaluate", run.output, "--checkpoint", "latest", "--json").assert_done()
    assert json.loads(scored.stdout)["loss"] == pytest.approx(run.column("loss", "validation")[-1], rel=1e-10)


def test_layer_decay_lowers_the_rate_block_by_block(tutti):
    block = {"residual": {"layers": ["layer_norm", {"linear": {"units": 4}}]}}
    model = [{"linear": {"units": 4}}, {"repeat": {"name": "h", "times": 3, "layers": [block]}}, "layer_norm", MLP[-1]]
    tutti.write_data(*classified())

    def after_a_step(**options):
        config = job(model=model, optimizer={"type": "sgd"} | options, train={"iterations": 1}, precision="fp64")
        return tutti.train(config | {"freeze": ["h.1"]}).weights

    start, plain = after_a_step(lr=0), after_a_step(lr=0.1)
    decayed = after_a_step(lr=0.1, layer_decay={"factor": 0.5, "blocks": "h.*"}, groups=[{"match": "h.2", "lr": 0.3}])
    factors = {"0.": 1 / 16, "h.0.": 1 / 8, "h.1.": 0, "h.2.": 3 / 2, "2.": 1, "3.": 1}
    factor = {name: next(f for prefix, f in factors.items() if name.startswith(prefix)) for name in start}
    assert_close(decayed, {name: start[name] + factor[name] * (plain[name] - start[name]) for name in start}, 1e-13)


@pytest.mark.parametrize("optimizer", [LAMB, MUON])
def test_whole_tensor_optimizers_report_their_norms_and_skip_a_spoilt_step(tutti, optimizer):
    config = recipe(
        tutti, optimizer=optimizer, schedule={}, ema=None, log={"every": 1}, checkpoint={"every": 1, "keep": 9}
    )
    config["train"] = {"iterations": 4, "on_nan": "skip"}
    config["data"] |= {"shuffle": False, "validation": None}
    config |= {"model": [*NORMED[:1], "relu", "relu", *NORMED[3:]], "loss": "mse"}
    features, targets = classified(32)[0], classified(32, (3,))[0]
    targets[20] = 1e30
    tutti.write_data(features, targets)
    run, plain = tutti.train(config), tutti.train(config | {"optimizer": ADAMW})
    first, second, third, fourth = run.events("iteration")
    assert first["gradient_norm"] == pytest.approx(plain.events("iteration")[0]["gradient_norm"], rel=1e-6)
    before, after = saved(run, 1, "weights"), saved(run, 2, "weights")
    change = np.concatenate([(after[name] - before[name]).ravel() for name in before])
    assert second["update_norm"] == pytest.approx(np.linalg.norm(change), rel=1e-4)
    assert (third.get("skipped"), fourth.get("skipped")) == (True, None)
    assert_same_bits(saved(run, 3, "weights"), after)


@pytest.mark.parametrize(
    ("every", "sync", "expected"),
    [
        (5, {}, [(5, 2), (10, 3), (14, 4)]),
        ("2 epochs", {}, [(8, 2), (14, 4)]),
        ("0.75 epochs", {"every": 5}, [(5, 1), (10, 3), (14, 4)]),
    ],
)
def test_validate_every(tutti, every, sync, expected):
    run = tutti.train(recipe(tutti, train={"iterations": 14, "validate_every": every}, sync=sync))
    assert [(event["iteration"], event["epoch"]) for event in run.events("validation")] == expected


def test_the_other_shapes_of_a_final_decay(tutti):
    progress = np.clip(np.arange(16) - 8, 0, None) / 8
    for shape, left in {"cosine": (1 + np.cos(np.pi * progress)) / 2, "sqrt": 1 - np.sqrt(progress)}.items():
        run = tutti.train(
            recipe(tutti, schedule={"type": "wsd", "decay": "2 epochs", "shape": shape}, checkpoint=False)
        )
        np.testing.assert_allclose(run.column("lr"), 0.01 * left, rtol=1e-12)


def test_changes_to_a_run_under_way(tutti):
    config = recipe(tutti, output="out", ema=None)
    tutti.train(config)
    go_back_to(tutti, 6)
    tutti.attempt(config | {"ema": {"decay": 0.9}}, "--resume").assert_error("ema.decay", "--overwrite")
    tutti.attempt(config | {"optimizer": ADAMW | {"groups": []}}).assert_error("optimizer.groups", "--resume")
    run = tutti.train(config, "--resume", "--set", "train.metric=accuracy")
    assert run.column("lr")[5:7] == [0.01, 0.005]  # a new metric does not undo the cut


@pytest.mark.parametrize(
    ("sections", "facts"),
    [
        (
            {"optimizer": ADAMW | {"groups": [{"match": "0.wieght", "lr": 1}]}},
            ["groups.0.match", "matches none", "0.weight"],
        ),
        ({"optimizer": ADAMW, "freeze": ["0"]}, ["groups.0.match", "trained"]),
        (
            {"optimizer": ADAMW | {"groups": [*GROUPS, {"match": "*.bias", "lr": 1}]}},
            ["groups.0", "groups.1", "0.bias"],
        ),
        ({"optimizer": ADAMW | {"groups": [{"match": "0"}]}}, ["groups.0", "lr", "weight_decay"]),
        (
            {"optimizer": ADAMW | {"layer_decay": {"factor": 0.5, "blocks": "h.*"}}},
            ["layer_decay.blocks", "matches none"],
        ),
        ({"optimizer": MUON | {"adamw_for": "head"}}, ["adamw_for", "head"]),
        ({"optimizer": LAMB, "sync": {"shard_optimizer": True}}, ["shard_optimizer", "lamb", "whole"]),
        ({"schedule": {"type": "milestones", "milestones": [3, "2 epochs"]}}, ["milestones.1", "unit"]),
        ({"schedule": {"type": "exponential", "gamma": 0.1, "step_size": 1}}, ["millionth", "step_size"]),
        ({"schedule": {"type": "wsd", "warmup": 9, "decay": 8}}, ["9", "8", "16"]),
        ({"schedule": {"type": "one_cycle", "warmup": 3}}, ["warmup", "pct_start"]),
        ({"schedule": {"type": "one_cycle"}, "optimizer": {"type": "sgd"}}, ["cycle_momentum", "optimizer.momentum"]),
        ({"ema": {"decay": 1}}, ["ema.decay", "below 1"]),
        ({"model": SPARSE}, ["ema", "sparse"]),
        ({"data": job()["data"]}, ["schedule", "data.validation"]),
        ({"data": job()["data"], "schedule": {}}, ["validate_every", "data.validation"]),
    ],
)
def test_mistakes(tutti, sections, facts):
    tutti.attempt(recipe(tutti) | sections).assert_error(*facts)


def test_a_resumed_plateau_goes_on_from_the_rate_that_it_has_reached(tutti):
    schedule = {"type": "plateau", "patience": 0, "threshold": 0.9, "min_lr": 0.002}
    config = recipe(tutti, schedule=schedule, output="out")
    assert tutti.train(config).column("lr")[-1] == pytest.approx(0.002)
    config["schedule"] |= {"min_lr": 0, "factor": 0.5}
    run = tutti.train(config, "--resume", "--set", "train.iterations=20")
    assert run.column("lr")[-4:] == pytest.approx([0.002, 0.002, 0.001, 0.001])

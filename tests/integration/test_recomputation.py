"""Recomputed activations take less memory, and change no bit of the result."""

import numpy as np
import pytest

from harness import stand_in
from jobs import classified, job
from model_files import N, field, full, model_file, node, state, total
from weights import assert_same_bits


def repeated(*layers):
    return {"repeat": {"times": 6, "layers": list(layers)}}


def residual(*layers):
    return {"residual": {"layers": list(layers)}}


CONV = {"conv2d": {"channels": 16, "kernel": 3, "padding": 1}}
DROPOUT = {"dropout": {"rate": 0.2}}
HEAD = {"linear": {"units": 3}}
RESNET = [
    CONV,
    repeated(residual(CONV, "batch_norm", "relu", DROPOUT, CONV, {"batch_norm": {"sync": True}}), "relu"),
    "global_avg_pool",
    HEAD,
]
TRANSFORMER = [
    {"linear": {"units": 16}},
    repeated(
        residual("layer_norm", {"attention": {"heads": 2, "causal": True}}, DROPOUT),
        residual("layer_norm", {"linear": {"units": 64}}, "gelu", {"linear": {"units": 16}}),
    ),
    {"gru": {"units": 8}},
    "mean_over_time",
    HEAD,
]


def arena(run):
    return run.event("start")["arena_bytes"]


@pytest.mark.parametrize(
    ("model", "shape", "sections", "launch"),
    [
        (RESNET, (3, 8, 8), {"sync": {"every": 2}}, lambda: {"ranks": 2}),
        (TRANSFORMER, (12, 5), {"sync": {"average": "parameters", "every": 2}}, lambda: {"ranks": 2}),
        (TRANSFORMER, (12, 5), {"precision": "bf16", "gpu": {"deterministic": True}}, lambda: {"env": stand_in()}),
    ],
    ids=["resnet", "transformer", "gpu"],
)
def test_it_halves_the_activations_and_keeps_the_bits(tutti, model, shape, sections, launch):
    tutti.write_data(*classified(12, shape))
    plain, lean = (
        tutti.train(job(model=model, train={"iterations": 3, "recompute": when}, **sections), **launch())
        for when in ("never", "always")
    )
    assert arena(lean) < arena(plain) / 2
    assert "activations are recomputed" in lean.result.stdout
    assert_same_bits(lean.weights, plain.weights)


def test_a_statistic_is_read_as_it_was_before_the_steps_update(tutti):
    level = state("level", np.ones(64, np.float32), "statistic")
    x = field("x", [64])
    for layer in range(8):
        shifted = node("add", node("multiply", x, state(f"gain{layer}", np.ones(64, np.float32))), level)
        x = node("divide", node("sin", shifted), node("sum", node("cos", node("tanh", shifted)), shape=[N, 1]))
    file = model_file({"y": x}, (total(x), full(N)), updates={"level": node("add", level, full(0.5))})
    tutti.write("model.tutti", file.encode())
    tutti.write_data(*classified(16, (64,)))
    data = {"train": "train.h5", "fields": {"x": {"dataset": "features"}}, "batch_size": 8}
    config = {"model": {"file": "model.tutti"}, "data": data, "optimizer": {"type": "adam", "lr": 0.1}}
    plain, lean = (tutti.train(config | {"train": {"epochs": 2, "recompute": when}}) for when in ("never", "always"))
    assert arena(lean) < arena(plain)
    assert_same_bits(lean.weights, plain.weights)


def test_a_limit_gets_only_as_much_as_it_needs(tutti):
    tutti.write_data(*classified(8, (12, 5)))

    def config(**train):
        return job(model=TRANSFORMER, train={"iterations": 1} | train)

    plain, least = tutti.train(config()), arena(tutti.train(config(recompute="always")))
    assert "recomputed" not in plain.result.stdout
    limit = arena(plain) * 3 // 4
    assert limit * 0.8 < arena(tutti.train(config(activation_limit=f"{limit}B"))) <= limit
    tutti.attempt(config(activation_limit=f"{least // 2}B")).assert_error("train.activation_limit", "batch size")
    tutti.attempt(config(activation_limit="1GB", recompute="never")).assert_error("activation_limit", "auto")


def test_a_run_that_would_not_fit_recomputes_unless_told_not_to(tutti):
    tutti.write_data(*classified(32, (12, 5)))
    config = job({"batch_size": 32}, model=TRANSFORMER, train={"iterations": 1}, gpu={"memory_limit": "2MB"})
    assert "activations are recomputed" in tutti.train(config, env=stand_in()).result.stdout
    tutti.attempt(config, "--set", "train.recompute=never", env=stand_in()).assert_error("does not fit")

"""`precision: fp16`, and the loss scale that keeps its gradients in range."""

import numpy as np
import pytest

from harness import stand_in
from jobs import CONVNET, IMAGE, classified, job


def one_weight(tutti, feature, target, **sections):
    """The weight starts at 0, so its gradient is -2 * feature * target."""
    tutti.write_data(np.full((4, 1), feature), np.full(4, target))
    defaults = {
        "model": [{"linear": {"units": 1, "bias": False}}],
        "loss": "mse",
        "precision": "fp16",
        "init": tutti.write_weights({"0.weight": np.zeros((1, 1), "f4")}),
    }
    return job({"batch_size": 4}, **(defaults | sections))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("sync", [{"every": 2}, {"average": "parameters", "every": 2}, {"shard_optimizer": True}])
def test_fp16_stays_close_to_fp32(tutti, device, sync):
    tutti.write_data(*classified(19, IMAGE))
    optimizer = {"type": "sgd", "lr": 0.05, "momentum": 0.9, "clip_norm": 0.3}
    config = job({"validation": "train.h5"}, model=CONVNET, optimizer=optimizer, sync=sync)
    run = tutti.train(config | {"precision": "fp16"}, ranks=2, env=stand_in(2) if device == "cuda" else None)
    full = tutti.train(config, ranks=2)
    for name, values in full.weights.items():
        np.testing.assert_allclose(run.weights[name], values, rtol=0, atol=2e-4, err_msg=name)
    assert run.column("score") != full.column("score")
    assert run.events("iteration")[-1]["gradient_norm"] == pytest.approx(
        full.events("iteration")[-1]["gradient_norm"], rel=0.01
    )


def test_a_gradient_that_fp16_would_lose_still_counts(tutti):
    config = one_weight(tutti, 1.0, 1e-8, optimizer={"type": "sgd", "lr": 0.5}, train={"iterations": 1})
    assert tutti.train(config).weights["0.weight"].item() == pytest.approx(1e-8, rel=0.01)


@pytest.mark.parametrize("ranks", [1, 2])
def test_an_overflow_halves_the_scale_and_skips_the_step(tutti, ranks):
    # Each of a rank's outputs has a gradient of 2 * 100 / its samples, and fp16 ends at 65,504.
    config = one_weight(tutti, 1.0, 100.0, optimizer={"type": "sgd", "lr": 1e-6}, train={"iterations": 6})
    run = tutti.train(config, ranks=ranks)
    skipped = 1 + ranks
    assert [event.get("overflowed", False) for event in run.events("iteration")] == [i < skipped for i in range(6)]
    assert run.column("loss_scale") == [4096 / 2 ** min(i + 1, skipped) for i in range(6)]
    assert run.weights["0.weight"].item() == pytest.approx((6 - skipped) * 2e-4, rel=0.01)


@pytest.mark.parametrize("sync", [{}, {"average": "parameters", "every": 2}])
def test_a_resumed_run_keeps_its_scale(tutti, sync):
    config = one_weight(tutti, 1.0, 100.0, optimizer={"type": "adam", "lr": 0.1}, sync=sync, train={"iterations": 8})
    whole = tutti.train(config, ranks=2)
    tutti.train(config | {"output": "parts", "train": {"iterations": 2}}, ranks=2)
    resumed = tutti.train(config | {"output": "parts"}, ranks=2)
    assert resumed.column("loss_scale") == whole.column("loss_scale")
    assert resumed.weights["0.weight"] == whole.weights["0.weight"]


def test_an_input_beyond_fp16_is_an_error(tutti):
    config = one_weight(tutti, 1e5, 1.0, train={"iterations": 3})
    tutti.attempt(config).assert_error("diverged", "cast", status=1)


@pytest.mark.parametrize(
    ("sections", "fact"),
    [
        ({"model": [{"embedding": {"rows": 4, "width": 1, "sparse": True}}, "flatten"], "init": {}}, "sparse"),
        ({"sync": {"compression": "powersgd"}}, "powersgd"),
    ],
)
def test_what_cannot_skip_an_overflow_is_refused(tutti, sections, fact):
    tutti.attempt(one_weight(tutti, 1.0, 1.0, **sections)).assert_error("fp16", fact)

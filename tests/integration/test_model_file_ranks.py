"""Model files where ranks differ: in their batch sizes, in having no sample, and in what they average."""

import numpy as np
import pytest

from model_files import N, field, full, model_file, node, state, total, view
from test_model_file import file_job, small_data, small_model
from trained import evaluate
from weights import assert_close

X = field("x", [5])
VALUES = {"x": small_data()["x"]}


def scaled(initial=0.5):
    return node("multiply", X, state("gain", np.full(5, initial, "f4")))


def squares(y):
    return total(node("multiply", y, y)), full(N)


def test_a_rank_without_a_sample_keeps_the_order_of_collectives(tutti):
    """Two losses add up their denominators first, and the period's last step only adds to the gradients."""
    model = small_model()
    for name in ("train", "evaluate"):
        losses = model.description["graphs"][name]["losses"]
        losses.append(losses[0] | {"name": "again"})
    sync = {"every": 3, "average": "gradients", "shared_memory": False}
    config = file_job(tutti, model, small_data(), precision="fp64", sync=sync)
    assert_close(tutti.train(config | {"output": "two"}, ranks=2).weights, tutti.train(config).weights, 1e-12)


@pytest.mark.parametrize("on_nan", ["stop", "skip"])
def test_a_statistic_may_be_infinite(tutti, on_nan):
    peak = state("peak", np.array([-np.inf, 0], "f4"), "statistic")
    y = scaled()
    model = model_file({"y": y}, squares(y), updates={"peak": node("add", peak, full(1))})
    run = tutti.train(file_job(tutti, model, VALUES, train={"epochs": 2, "on_nan": on_nan}), ranks=2)
    assert run.weights["peak"].tolist() == [-np.inf, 6]


def test_a_parameter_behind_a_step_stays_under_local_sgd(tutti):
    y = node("multiply", scaled(), node("sign", state("side", np.full(5, 0.3, "f4"))))
    config = file_job(tutti, model_file({"y": y}, squares(y)), VALUES, sync={"every": 2, "average": "parameters"})
    assert tutti.train(config, ranks=2).weights["side"] == pytest.approx(0.3)


def test_a_power_of_one_and_a_half_has_a_slope_at_zero(tutti):
    y = node("pow", node("abs", scaled(0)), full(1.5))
    run = tutti.train(file_job(tutti, model_file({"y": y}, (total(y), full(N))), VALUES))
    assert not run.weights["gain"].any()


def test_batch_norm_refuses_one_value_a_rank(tutti):
    ones, zeros = np.ones(5, "f4"), np.zeros(5, "f4")
    keys = {"eps": 1e-5, "momentum": 0.1, "mean": "mean", "variance": "variance"}
    y = scaled()
    normalised = node("batch_norm", y, state("weight", ones), state("bias", zeros), **keys)
    statistics = [state("mean", zeros, "statistic"), state("variance", ones, "statistic")]
    config = file_job(tutti, model_file({"y": y}, squares(y), squares(normalised), others=statistics), VALUES)
    config["data"]["batch_size"] = 2
    tutti.attempt(config, ranks=2).assert_error("only one value for each channel", "data.batch_size")


def test_a_last_batch_that_the_model_cannot_take_is_refused_before_training(tutti):
    y = scaled()
    model = model_file({"y": y}, squares(y))
    model.description["graphs"]["train"]["least_batch"] = 2
    tutti.attempt(file_job(tutti, model, VALUES)).assert_error("below a batch of 2", "last batch of an epoch")


def test_a_model_that_needs_several_samples_can_be_evaluated(tutti):
    y = scaled()
    model = model_file({"y": y}, squares(y))
    for graph in model.description["graphs"].values():
        graph["least_batch"] = 3
    config = file_job(tutti, model, VALUES)
    config["data"] |= {"validation": "train.h5", "batch_size": 3}
    losses = tutti.train(config).column("loss", "validation")
    assert evaluate(tutti, "out")["loss"] == pytest.approx(losses[-1])
    tutti("predict", "out", "--data", "train.h5", "--out", "y.h5").assert_done()


def test_validation_covers_the_border_of_cropped_samples(tutti):
    image, border = field("image", [1, 2, 2]), np.ones((9, 1, 4, 4), "f4")
    border[..., 1:3, 1:3] = 0
    y = node("multiply", image, state("gain", np.zeros(1, "f4")))
    model = model_file({"y": y}, (total(node("add", y, field("mask", [1, 2, 2]))), full(4 * N)))
    config = file_job(tutti, model, {"image": 0 * border, "mask": border})
    config["data"] |= {"validation": {"fraction": 0.3}, "augment": {"crop": {"size": 2}}}
    assert tutti.train(config).column("loss", "validation") == [0.75, 0.75]
    assert evaluate(tutti, "out")["loss"] == 0.75


def test_fill_nan_leaves_missing_values_to_the_loss(tutti):
    target, y = field("target", [5]), scaled(0)
    known = node(
        "where", node("equal", target, target, dtype="bool"), target, view(full(0), [N, 5], [0, 0]), dtype="float"
    )
    values = np.where(np.eye(9, 5, dtype=bool), np.nan, 0).astype("f4")
    config = file_job(tutti, model_file({"y": y}, squares(node("subtract", y, known))), VALUES | {"target": values})
    tutti.attempt(config).assert_error("data.fields.target.fill", "nan if the loss deals with it")
    config["data"]["fields"]["target"]["fill"] = "nan"
    assert set(tutti.train(config, "--overwrite").column("score")) == {0}

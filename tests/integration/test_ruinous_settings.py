"""Settings that would ruin a run in silence are put right or refused."""

import numpy as np
import pytest

from jobs import CLASSES, classified, job
from trained import FROZEN, evaluate, predict
from weights import assert_close

AUTO = {"mean": "auto", "std": "auto"}
HEAD = {"linear": {"units": CLASSES}}
CONV = {"conv1d": {"channels": 2, "kernel": 1}}
LSTM = {"lstm": {"units": 4}}


@pytest.mark.parametrize(
    ("layers", "axis"),
    [
        ([LSTM], 1),
        (["dropout", {"linear": {"units": 4}}], 1),
        ([{"residual": {"layers": ["layer_norm", {"attention": {"heads": 1}}]}}], 1),
        ([{"concat": {"branches": [[], [LSTM]], "axis": 1}}], 1),
        (["transpose", CONV], 1),
        (["transpose", LSTM], 0),
        ([CONV], 0),
    ],
)
def test_the_input_s_channels_follow_the_model(tutti, layers, axis):
    x, y = classified(shape=(4, 4))
    tutti.write_data(x, y)
    run = tutti.train(job({"input": {"dataset": "features"} | AUTO}, model=[*layers, "flatten", HEAD]))
    assert run.run_file["data"]["input"]["mean"] == pytest.approx(x.mean((0, 2 - axis)))


def test_the_target_s_channels_follow_the_model(tutti):
    x, y = np.random.default_rng(0).normal(size=(2, 20, 5, 2))
    tutti.write_data(x, y)
    model = [LSTM, {"linear": {"units": 2}}]
    run = tutti.train(job({"target": {"dataset": "labels"} | AUTO}, model=model, loss="mse"))
    assert run.run_file["data"]["target"]["std"] == pytest.approx(y.std((0, 1)))


def test_channels_that_the_model_does_not_show_are_asked_for(tutti):
    x, y = classified(shape=(6, 2))
    tutti.write_data(x, y)
    source, model = {"dataset": "features"} | AUTO, ["flatten", HEAD]
    tutti.attempt(job({"input": source}, model=model)).assert_error("data.input.channel_axis")
    run = tutti.train(job({"input": source | {"channel_axis": 0}}, model=model))
    assert run.run_file["data"]["input"]["mean"] == pytest.approx(x.mean((0, 2)))

    tutti.write_data(x[:, None], x)
    config = job({"target": {"dataset": "labels"} | AUTO}, model=[{"conv2d": {"channels": 1, "kernel": 1}}], loss="mse")
    tutti.attempt(config).assert_error("data.target.shape")


def test_a_longer_run_keeps_the_axis_of_its_statistics(tutti):
    tutti.write_data(*classified(shape=(6, 2)))
    source, sections = {"dataset": "features"} | AUTO, {"model": [LSTM, "last_step", HEAD], "output": "out"}
    first = tutti.train(job({"input": source | {"channel_axis": 0}}, **sections)).run_file["data"]["input"]
    longer = sections | {"train": {"epochs": 3}}
    tutti.attempt(job({"input": source | {"channel_axis": -1}}, **longer)).assert_error("channel_axis")
    assert tutti.train(job({"input": source}, **longer)).run_file["data"]["input"] == first


@pytest.mark.parametrize("batch_size", [3, 4])
def test_batch_norm_over_one_value_on_a_rank_takes_all_ranks(tutti, batch_size):
    tutti.write_data(*classified(24))
    config = job({"batch_size": batch_size}, model=[{"linear": {"units": 4}}, "batch_norm", HEAD], precision="fp64")
    assert_close(tutti.train(config, ranks=3).weights, tutti.train(config).weights, 1e-9)


@pytest.mark.parametrize(
    ("layers", "batch_size", "facts"),
    [
        (["batch_norm"], 1, ["batch_norm", "data.batch_size"]),
        ([{"group_norm": {"groups": 5}}], 8, ["group_norm", "single value"]),
        ([{"linear": {"units": 1}}, "layer_norm"], 8, ["layer_norm", "single feature"]),
    ],
)
def test_a_norm_over_one_value_is_refused(tutti, layers, batch_size, facts):
    tutti.write_data(*classified())
    tutti.attempt(job({"batch_size": batch_size}, model=[*layers, HEAD])).assert_error(*facts)


def test_a_rate_that_vanishes_early_is_refused(tutti):
    tutti.write_data(*classified())
    config = job(schedule={"type": "step", "step_size": 3}, train={"epochs": 30})
    tutti.attempt(config).assert_error("step_size: 3 epochs")
    tutti.train(config | {"schedule": {"type": "step", "step_size": "3 epochs"}})


def test_a_length_that_only_limits_early_stopping_does_not_count_against_the_schedule(tutti):
    tutti.write_data(*classified())
    train = {"epochs": 1000, "early_stopping": {"patience": 2, "min_delta": 10}}
    run = tutti.train(job({"validation": "train.h5"}, schedule={"type": "step", "step_size": "10 epochs"}, train=train))
    assert len(run.events("validation")) == 3


@pytest.mark.parametrize(("sync", "steps"), [({}, 4), ({"every": 2}, 2), ({"every": 2, "average": "parameters"}, 4)])
def test_lengths_may_be_epochs(tutti, sync, steps):
    tutti.write_data(*classified(30))

    def rates(**lengths):
        run = tutti.train(job(schedule={"type": "step"} | lengths, sync=sync, train={"epochs": 5}))
        return run.column("lr")

    assert rates(step_size="2 epochs", warmup="1.5 epochs") == rates(step_size=2 * steps, warmup=3 * steps // 2)


@pytest.mark.parametrize(
    "pool",
    [
        ["mean_over_time"],
        ["last_step"],
        ["transpose", "global_max_pool"],
        ["flatten"],
        [{"concat": {"branches": [["mean_over_time"], ["last_step"]]}}],
    ],
)
def test_a_mask_ends_where_time_is_pooled(tutti, pool):
    random = np.random.default_rng(0)
    ids, y = random.integers(1, 9, (8, 4)) * [1, 1, 0, 0], random.normal(size=(8, 4, 1))
    tutti.write_data(ids, y)
    embedding = {"embedding": {"rows": 9, "width": 3, "padding_id": 0, "mask": True}}
    model = [embedding, *pool, {"linear": {"units": 4}}, {"reshape": {"shape": [4, 1]}}]
    run = tutti.train(job({"validation": "train.h5"}, model=model, loss="mse"))
    loss = np.mean((predict(tutti, run.output) - y) ** 2)
    assert run.column("loss", "validation")[-1] == pytest.approx(loss, rel=1e-5)
    assert evaluate(tutti, run.output)["targets"] == y.size


@pytest.mark.parametrize(
    ("stored", "precision", "mark", "near"),
    [
        ("f4", "fp64", -999.9, -999.8),
        ("f2", "fp32", -99.9, -99.8),
        ("f8", "fp32", -999.9, -999.9000001),
        ("f8", "fp32", 0, 1e-60),
        ("f4", "bf16", -999, -1000),
        ("i2", "bf16", 300, 301),
    ],
)
def test_a_mask_s_value_is_compared_in_the_file_s_type(tutti, stored, precision, mark, near):
    tutti.write_data(np.array([[[mark], [near], [1]]] * 2, stored), np.array([[[100], [2], [4]]] * 2, "f4"))
    model = [{"mask_padding": {"value": mark}}, {"linear": {"units": 1, "bias": False}}]
    sections = {"loss": "mae", "optimizer": FROZEN, "init": tutti.write_weights({"1.weight": np.zeros((1, 1))})}
    run = tutti.train(job({"validation": "train.h5"}, model=model, precision=precision, **sections))
    assert (run.column("score")[0], evaluate(tutti, run.output)["loss"]) == (3, 3)


def test_two_parameters_cannot_share_a_name(tutti):
    tutti.write_data(*classified(shape=(5, 4)))
    model = [{"attention": {"heads": 2, "name": "a"}}, {"linear": {"units": 4, "name": "a.out_proj"}}, "flatten", HEAD]
    tutti.attempt(job(model=model)).assert_error("a.out_proj.weight")


@pytest.mark.parametrize(("mean", "dtype"), [(1.7e9 + 0.123, np.float64), (280, np.float32)])
def test_predictions_keep_the_digits_that_the_target_needs(tutti, mean, dtype):
    onnxruntime = pytest.importorskip("onnxruntime", reason="run tests/fetch-python-tools.sh")
    x = np.random.default_rng(0).normal(size=(20, 1)).astype("f4")
    tutti.write_data(x, mean + 2 * x.astype("f8"))
    sections = {"loss": "mse", "optimizer": FROZEN, "init": tutti.write_weights({"0.weight": np.ones((1, 1))})}
    target = {"dataset": "labels", "mean": mean, "std": 2}
    run = tutti.train(job({"target": target}, model=[{"linear": {"units": 1, "bias": False}}], **sections))
    tutti("export", run.output, "--onnx", "model.onnx").assert_done()
    (exported,) = onnxruntime.InferenceSession(str(tutti.folder / "model.onnx")).run(None, {"input": x})
    for predictions in (predict(tutti, run.output), exported):
        assert predictions.dtype == dtype
        assert predictions == pytest.approx(mean + 2 * x.astype("f8"), abs=1e-4, rel=0)


def test_auto_asks_for_the_axis_of_a_vector_that_becomes_a_sequence(tutti):
    tutti.write_data(*classified(8, (6,)))
    model = [{"reshape": {"shape": [6, 1]}}, {"gru": {"units": 3}}, "last_step"]
    source = {"dataset": "features", "mean": "auto"}
    tutti.attempt(job({"input": source}, model=model)).assert_error("channel_axis", "shape")
    run = tutti.train(job({"input": source | {"shape": [1, 6]}}, model=model))
    assert np.size(run.run_file["data"]["input"]["mean"]) == 1

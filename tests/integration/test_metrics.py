"""Validation's metrics and extra sets, against scikit-learn and NumPy on what `tutti predict` gives."""

import h5py
import numpy as np
import pytest
from sklearn import metrics as sk

from harness import stand_in
from jobs import classified, job
from model_files import N, field, full, model_file, node, state, total, view
from test_checkpoints import go_back_to
from weights import assert_same_bits

GRID = (5, 6)
LATITUDES = np.linspace(80, -40, GRID[0])
PIXELWISE = [{"conv2d": {"channels": 3, "kernel": 1}}]


def write(tutti, name, **datasets):
    with h5py.File(tutti.folder / name, "w") as file:
        file.update(datasets)


def predicted(tutti, run, data, *flags):
    tutti("predict", run.output, "--data", data, "--out", f"{run.output.name}-{data}", *flags).assert_done()
    with h5py.File(tutti.folder / f"{run.output.name}-{data}") as file:
        return file["predictions"][()]


def last(run):
    return run.events("validation")[-1]["metrics"]


def weather(tutti, name, frames, seed):
    random = np.random.default_rng(seed)
    t2m, z500 = 280 + 9 * random.normal(size=(frames, *GRID)), 5500 + 300 * random.normal(size=(frames, *GRID))
    write(tutti, name, t2m=t2m, z500=z500)
    return np.stack([t2m, z500], 1)


def forecast(tutti, **sections):
    weather(tutti, "train.h5", 14, 0)
    both = {"dataset": ["t2m", "z500"], "mean": "auto", "std": "auto"}
    data = {
        "validation": "test.h5",
        "input": both | {"steps": [-1, 0]},
        "target": both | {"steps": [1, 3]},
        "batch_size": 4,
    }
    model = ["flatten", {"linear": {"units": 120}}, {"reshape": {"shape": [2, 2, *GRID]}}]
    data["input"]["channel_axis"] = data["target"]["channel_axis"] = 1
    return job(data, model=model, loss="mse", precision="fp64", **sections)


@pytest.mark.parametrize("launch", ["ranks", "gpu"])
def test_errors_by_variable_and_lead_time_in_the_files_units_with_area_weights(tutti, launch):
    options = {"by": ["variable", "lead_time"], "latitudes": [80, -40]}
    metrics = [{"type": kind} | options for kind in ("rmse", "mae", "relative_l2")] + [
        {"type": "rmse", "name": "plain"}
    ]
    frames = weather(tutti, "test.h5", 13, 1)
    run = tutti.train(forecast(tutti, metrics=metrics), **({"ranks": 3} if launch == "ranks" else {"env": stand_in()}))
    truth = np.stack([frames[2:-2], frames[4:]], 1)
    guess = predicted(tutti, run, "test.h5")[: len(truth)]
    area = np.broadcast_to(np.cos(np.radians(LATITUDES))[:, None], truth.shape)

    expected = {}
    for variable, channels in {"": slice(None), "/t2m": 0, "/z500": 1}.items():
        true, given = truth[:, :, channels].ravel(), guess[:, :, channels].ravel()
        expected[f"plain{variable}"] = np.sqrt(sk.mean_squared_error(true, given))
        for lead, steps in {"": slice(None), "/lead_1": 0, "/lead_3": 1}.items():
            true, given, weight = (x[:, steps, channels].reshape(len(truth), -1) for x in (truth, guess, area))
            flat = {"y_true": true.ravel(), "y_pred": given.ravel(), "sample_weight": weight.ravel()}
            expected[f"rmse{variable}{lead}"] = np.sqrt(sk.mean_squared_error(**flat))
            expected[f"mae{variable}{lead}"] = sk.mean_absolute_error(**flat)
            ratios = (weight * (given - true) ** 2).sum(1) / (weight * true**2).sum(1)
            expected[f"relative_l2{variable}{lead}"] = np.sqrt(ratios).mean()
    assert last(run) == pytest.approx(expected, rel=1e-10)
    assert f"; rmse: {expected['rmse']:.4g}; mae" in run.result.stdout


def test_errors_leave_out_missing_targets_and_take_a_field_of_weights(tutti):
    features, targets = classified(21)[0], classified(21, (3,), seed=1)[0]
    targets[::4, 1], weight = np.nan, np.linspace(0.5, 2, 21)
    write(tutti, "train.h5", features=features, labels=targets, weight=weight)
    fields = {"input": {"dataset": "features"}, "target": {"dataset": "labels", "fill": 0}, "w": {"dataset": "weight"}}
    data = {"input": None, "target": None, "fields": fields, "validation": "train.h5"}
    loss = {"type": "mse", "sample_weight": "w"}
    run = tutti.train(job(data, loss=loss, metrics=[{"type": "mae", "weights": "w"}]))
    guess, known = predicted(tutti, run, "train.h5"), ~np.isnan(targets[:, 1])
    expected = sk.mean_absolute_error(targets[known, 1], guess[known, 1], sample_weight=weight[known])
    assert last(run)["mae/1"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("augment", [None, {"crop": {"size": [3, 4]}}])
def test_dice_and_iou_are_means_over_samples_of_the_classes_that_each_has(tutti, augment):
    random = np.random.default_rng(0)
    images = random.normal(size=(11, 3, *GRID))
    masks = (images + random.normal(size=images.shape)).argmax(1)
    masks[:3][masks[:3] == 2], masks[5], masks[:, 0, 0] = 0, 0, 255
    write(tutti, "train.h5", features=images, labels=masks)
    data = {
        "validation": "train.h5",
        "augment": augment,
        "target": {"dataset": "labels", "classes": ["air", "a/b", 'c"']},
    }
    metrics = [{"type": "dice", "include_background": False}, "iou"]
    config = job(data, model=PIXELWISE, loss={"type": "dice", "ignore_class": 255}, metrics=metrics, precision="fp64")
    run = tutti.train(config, ranks=2)
    guess, names = predicted(tutti, run, "train.h5").argmax(1), ["air", "a/b", 'c"']
    expected = {}
    for name, score, classes in (("dice", sk.f1_score, [1, 2]), ("iou", sk.jaccard_score, [0, 1, 2])):
        pairs = [(true[true != 255], given[true != 255]) for true, given in zip(masks, guess, strict=True)]
        table = np.ma.masked_invalid(
            [[score(true == c, given == c) if c in true else np.nan for c in classes] for true, given in pairs]
        )
        expected |= {name: table.mean(1).mean()} | {
            f"{name}/{names[c]}": table[:, i].mean() for i, c in enumerate(classes)
        }
    assert last(run) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("loss", ["cross_entropy", "binary_cross_entropy"])
def test_roc_auc_of_each_class_with_ties(tutti, loss):
    features, labels = classified(41)
    features[30:] = features[:11]
    truth = np.eye(3)[labels] if loss == "cross_entropy" else (classified(41, (3,), seed=1)[0] > 0).astype(float)
    tutti.write_data(features, labels if loss == "cross_entropy" else truth)
    model = [{"linear": {"units": 3}}]
    run = tutti.train(
        job({"validation": "train.h5"}, model=model, loss=loss, metrics=["roc_auc"], precision="fp64"), ranks=2
    )
    areas = sk.roc_auc_score(truth, predicted(tutti, run, "train.h5", "--probabilities").round(12), average=None)
    assert last(run) == pytest.approx(
        {"roc_auc": areas.mean()} | {f"roc_auc/{c}": areas[c] for c in range(3)}, rel=1e-12
    )


def test_an_extra_set_scores_as_the_main_one_would_and_can_choose_the_best(tutti):
    weather(tutti, "test.h5", 13, 1)
    weather(tutti, "other.h5", 7, 2)
    train = {"epochs": 5, "metric": "coast/rmse/z500", "early_stopping": {"patience": 9}}
    config = forecast(tutti, metrics=["rmse"], train=train, output="out", checkpoint={"every": 3, "keep": 9})
    as_main = config | {"data": config["data"] | {"validation": "other.h5"}, "output": "alone"}
    alone = tutti.train(as_main, "--set", "train.metric=rmse/z500")
    config["data"]["extra_validation"] = {"coast": "other.h5", "again": "test.h5"}
    run = tutti.train(config, ranks=2)
    for event, other in zip(run.events("validation"), alone.events("validation"), strict=True):
        scores = event["metrics"]
        assert (scores["again/loss"], scores["again/rmse"]) == (event["loss"], scores["rmse"])
        assert (scores["coast/loss"], scores["coast/rmse/t2m"]) == pytest.approx(
            (other["loss"], other["metrics"]["rmse/t2m"])
        )
    best = min(run.events("validation"), key=lambda event: event["metrics"]["coast/rmse/z500"])
    with h5py.File(run.output / "best-checkpoint.h5") as file:
        assert (file.attrs["iteration"], file.attrs["best_value"]) == (
            best["iteration"],
            best["metrics"]["coast/rmse/z500"],
        )
    expected, events = run.weights, run.events("validation")
    go_back_to(tutti, 6)
    run = tutti.train(config, ranks=2)
    assert run.events("validation") == events
    assert_same_bits(run.weights, expected)
    tutti("report", run.output).assert_done()


def captured(tutti, **sections):
    """A line through 0, with a loss and a metric of its own."""
    x, y = field("x", [2]), field("y", [2])
    guess = node("multiply", x, state("gain", np.array([0.5, -0.2], np.float32)))
    error = node("subtract", guess, y)
    loss, bias = (total(node("multiply", error, error)), full(2 * N)), (total(error), full(2 * N))
    file = model_file({"predictions": guess}, loss, metrics={"bias": bias})
    tutti.write("model.tutti", file.encode())
    fields = {"x": {"dataset": "features"}, "y": {"dataset": "labels", "mean": [5, 0], "std": [2, 3]}}
    data = {"train": "train.h5", "validation": "train.h5", "fields": fields, "batch_size": 8}
    return {"model": {"file": "model.tutti"}, "data": data, "optimizer": {"type": "sgd", "lr": 0.1}} | sections


def test_a_captured_model_has_its_own_metrics_and_tuttis(tutti):
    features, targets = classified(17, (2,))[0], classified(17, (2,), seed=1)[0]
    tutti.write_data(features, targets)
    config = captured(tutti, metrics=["mae"], train={"epochs": 3, "metric": "bias"})
    config["data"]["extra_validation"] = {"few": "few.h5"}
    tutti.write_data(features[:3], targets[:3], "few.h5")
    tutti.attempt(config).assert_error("train.metric", "train.goal")
    run = tutti.train(config, "--set", "train.goal=max", ranks=2)  # the last batch leaves a rank without a sample
    errors = features * run.weights["gain"] * [2, 3] + [5, 0] - targets
    assert last(run)["bias"] == pytest.approx((errors / [2, 3]).mean(), rel=1e-5)
    assert [last(run)[f"mae/{i}"] for i in range(2)] == pytest.approx(np.abs(errors).mean(0), rel=1e-5)
    assert last(run)["few/mae"] == pytest.approx(np.abs(errors[:3]).mean(), rel=1e-5)
    with h5py.File(run.output / "best-checkpoint.h5") as file:
        assert file.attrs["best_value"] == max(scores["bias"] for scores in run.column("metrics", "validation"))


@pytest.mark.parametrize(
    ("settings", "facts"),
    [
        (["metrics=[rsme]"], ["rsme", "rmse"]),
        (["metrics=[rmse, rmse]"], ["metrics.1", "another name"]),
        (["metrics=[{type: rmse, output: head}]"], ["metrics.0", "head"]),
        (["metrics=[{type: rmse, weights: area}]"], ["metrics.0", "area", "target"]),
        (["metrics=[{type: rmse, latitudes: [1, 2, 3]}]"], ["latitudes", "3", "5"]),
        (["metrics=[{type: rmse, variable_axis: 4}]"], ["variable_axis", "[2, 2, 5, 6]"]),
        (["metrics=[rmse]", "train.metric=rmse/t2"], ["rmse/t2", "rmse/t2m"]),
        (["metrics=[rmse]", "train.metric=mse"], ["mse", "rmse"]),
        (["metrics=[rmse]", "train.metric=rmse", "train.goal=max"], ["train.goal", "worst"]),
        (["metrics=[rmse]", "data.validation=null"], ["metrics", "data.validation"]),
        (["data.extra_validation={loss: test.h5}"], ["extra_validation.loss", "another name"]),
        (["data.extra_validation={a: {fraction: 0.1}}"], ["extra_validation.a", "fraction"]),
        (["data.extra_validation={seen: train.h5}", "train.metric=seen/loss"], ["seen", "data.train"]),
        (["data.extra_validation={a: gone.h5}"], ["gone.h5"]),
    ],
)
def test_mistakes(tutti, settings, facts):
    weather(tutti, "test.h5", 13, 1)
    tutti.attempt(forecast(tutti), *(word for setting in settings for word in ("--set", setting))).assert_error(*facts)


def test_a_metric_must_suit_its_output(tutti):
    tutti.write_data(*classified())
    for metric, fact in (("rmse", "each output value"), ("dice", "each pixel")):
        tutti.attempt(job({"validation": "train.h5"}, metrics=[metric])).assert_error("metrics.0", fact, "[3]")


def test_only_a_change_to_what_is_chosen_restarts_the_search_for_the_best(tutti):
    tutti.write_data(*classified())
    for seed, name in enumerate(("a.h5", "b.h5"), 1):
        tutti.write_data(*classified(seed=seed), name)
    auc, other = {"type": "roc_auc"}, {"type": "roc_auc", "name": "other"}
    config = job({"validation": "a.h5"}, output="out", metrics=[auc], train={"epochs": 1, "metric": "roc_auc"})
    tutti.train(config)

    def restarts(section, **changes):
        (config[section] if section else config).update(changes)
        config["train"]["epochs"] += 1
        return "search for the best" in tutti.train(config, "--resume").result.stdout

    assert not restarts(None, metrics=[other, auc])
    assert "already finished" in tutti.attempt(config | {"metrics": [auc, other]}).assert_done().stdout
    assert not restarts("data", extra_validation={"e": "b.h5"})
    assert not restarts(None, loss={"type": "cross_entropy", "weight": 2})
    assert restarts(None, metrics=[other, auc | {"exclusive": False}])
    assert restarts("train", metric="e/loss")
    assert not restarts("data", validation="b.h5", extra_validation={"e": "b.h5", "e.2": "a.h5"})
    assert not restarts(None, metrics=[auc])
    assert restarts("data", extra_validation={"e": "a.h5"})
    assert restarts(None, loss="cross_entropy")


def test_a_new_metric_does_not_revive_a_run_that_stopped_early(tutti):
    tutti.write_data(*classified())
    train = {"epochs": 9, "early_stopping": {"patience": 1, "min_delta": 9}}
    config = job({"validation": "train.h5"}, output="out", train=train)
    tutti.train(config)
    tutti.attempt(config | {"metrics": ["roc_auc"]}, "--resume").assert_error("finished", "roc_auc")


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp64"])
def test_relative_l2_leaves_out_a_normalised_target_of_zeros(tutti, precision):
    features, targets = classified(16)[0], 3 * np.abs(classified(16, (3,), seed=1)[0])
    targets[0] = 0
    tutti.write_data(features, targets)
    tutti.write_data(features[1:], targets[1:], "rest.h5")
    target = {"dataset": "labels", "mean": [2.3, 1.7, 0.9], "std": [1.9, 0.7, 3.1]}
    data = {"validation": "train.h5", "extra_validation": {"rest": "rest.h5"}, "target": target}
    scores = last(tutti.train(job(data, loss="mse", metrics=["relative_l2"], precision=precision)))
    for name in ("relative_l2", "relative_l2/0", "relative_l2/1", "relative_l2/2"):
        assert scores[name] == pytest.approx(scores[f"rest/{name}"], rel=1e-5)


@pytest.mark.parametrize(("channels", "axis"), [(1, None), (2, 0), (2, -1), (2, "none")])
def test_the_class_axis_of_two_axes_is_asked_for_unless_one_has_length_1(tutti, channels, axis):
    truth = (classified(30, (channels, 4), seed=1)[0] > 0).astype(float)
    tutti.write_data(classified(30, (2, 4))[0], truth)
    model = [{"conv1d": {"channels": channels, "kernel": 1}}]
    config = job({"validation": "train.h5"}, model=model, loss="binary_cross_entropy", metrics=["roc_auc"])
    if axis is not None:
        tutti.attempt(config).assert_error("metrics.0", "class_axis", "[2, 4]")
        config["metrics"] = [{"type": "roc_auc", "class_axis": axis}]
    run = tutti.train(config)
    guess = predicted(tutti, run, "train.h5")
    columns = {0: lambda x: x.swapaxes(1, 2).reshape(-1, 2), -1: lambda x: x.reshape(-1, 4)}.get(axis, np.ravel)
    assert last(run)["roc_auc"] == pytest.approx(sk.roc_auc_score(columns(truth), columns(guess)))


def scaled_copy(tutti, shape, metrics, data=(), labels=None, **target):
    """A captured model that halves its input, and never learns. Its loss need not suit class labels."""
    x, y = field("x", shape), labels or field("y", shape)
    guess = node("multiply", x, view(state("gain", np.array([0.5], np.float32)), [1] * (len(shape) + 1)))
    loss = node("add", total(guess), total(y))
    tutti.write("model.tutti", model_file({"predictions": guess}, (loss, full(N))).encode())
    fields = {"x": {"dataset": "features"}, "y": {"dataset": "labels"} | target}
    data = {"train": "train.h5", "validation": "train.h5", "fields": fields, "batch_size": 4} | dict(data)
    sections = {"optimizer": {"type": "sgd", "lr": 0}, "train": {"epochs": 1}, "metrics": metrics}
    return {"model": {"file": "model.tutti"}, "data": data} | sections


@pytest.mark.parametrize("shape", [(5, 7), (3, 5, 7)])
def test_a_captured_mask_needs_its_class_axis(tutti, shape):
    logits, masks = classified(6, shape)[0], classified(6, shape, seed=1)[0] > 0
    tutti.write_data(logits, masks.astype(float))
    config = scaled_copy(tutti, shape, [{"type": "dice", "exclusive": False}])
    tutti.attempt(config).assert_error("metrics.0", "class_axis")
    run = tutti.train(config | {"metrics": [{"type": "dice", "class_axis": "none"}]})
    scores = [sk.f1_score(true.ravel(), given.ravel() > 0) for true, given in zip(masks, logits, strict=True)]
    assert last(run) == pytest.approx({"dice": np.mean(scores)})


TILED = [{"augment": {"crop": {"size": [4, 4]}}}, {"patches": {"size": [4, 4]}}]


@pytest.mark.parametrize(
    ("data", "launch"),
    [({}, {}), (TILED[0], {"ranks": 2}), (TILED[1], "stand-in"), (TILED[0] | {"memory": "1KiB"}, {})],
)
def test_a_captured_losss_field_counts_without_its_fill_and_once_in_tiles(tutti, data, launch):
    features, targets = classified(9, (1, *GRID))[0], classified(9, (1, *GRID), seed=1)[0]
    targets[::2, :, 1:3] = np.nan
    tutti.write_data(features, targets)
    launch = {"env": stand_in()} if launch == "stand-in" else launch
    run = tutti.train(scaled_copy(tutti, (1, 4, 4) if data else (1, *GRID), ["mae"], data, fill=-9), **launch)
    assert last(run)["mae"] == pytest.approx(np.nanmean(np.abs(features / 2 - targets)), rel=1e-5)


@pytest.mark.parametrize("one_hot", [False, True])
def test_a_captured_losss_missing_labels_do_not_count_as_their_fill(tutti, one_hot):
    logits, labels = classified(30, (3,))
    stored, known = np.eye(3)[labels] if one_hot else labels.astype(float), np.arange(30) % 4 > 0
    stored[~known] = np.nan
    tutti.write_data(logits, stored)
    metrics = [{"type": "roc_auc", "exclusive": False}]
    run = tutti.train(scaled_copy(tutti, (3,), metrics, labels=field("y", dtype="int"), fill=0, one_hot=one_hot))
    assert last(run)["roc_auc"] == pytest.approx(sk.roc_auc_score(np.eye(3)[labels][known], logits[known]))


@pytest.mark.parametrize("data", TILED)
def test_an_input_as_the_target_counts_once_in_tiles(tutti, data):
    images = np.random.default_rng(0).integers(256, size=(7, 3, *GRID), dtype=np.uint8)
    tutti.write_data(images, np.zeros(images.shape))
    data = data | {"validation": "train.h5", "input": {"dataset": "features", "std": 64}}
    config = job(data, model=PIXELWISE, loss="mse", metrics=[{"type": "mae", "target": "input"}])
    run = tutti.train(config)
    expected = np.abs(64 * predicted(tutti, run, "train.h5") - images).mean()
    assert last(run)["mae"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("ranks", "memory"), [(1, "1GiB"), (3, "1GiB"), (2, "1KiB")])
def test_under_patches_a_samples_score_covers_all_its_tiles(tutti, ranks, memory):
    images = classified(7, (3, *GRID))[0]
    masks = (images + classified(7, (3, *GRID), seed=1)[0]).argmax(1)
    write(tutti, "train.h5", features=images, labels=masks, values=images * np.arange(1, GRID[1] + 1) ** 2)
    data = {"validation": "train.h5", "patches": {"size": [2, 4]}, "batch_size": 5, "memory": memory}
    run = tutti.train(job(data, model=PIXELWISE, metrics=["dice"]), ranks=ranks)
    pairs = zip(masks, predicted(tutti, run, "train.h5").argmax(1), strict=True)
    scores = [sk.f1_score(true.ravel(), given.ravel(), average="macro") for true, given in pairs]
    assert last(run)["dice"] == pytest.approx(np.mean(scores))

    data |= {"target": {"dataset": "values"}}
    run = tutti.train(job(data, model=PIXELWISE, loss="mse", metrics=["relative_l2"]), ranks=ranks)
    values = (images * np.arange(1, GRID[1] + 1) ** 2).reshape(7, -1)
    errors = np.linalg.norm(predicted(tutti, run, "train.h5").reshape(7, -1) - values, axis=1)
    assert last(run)["relative_l2"] == pytest.approx(np.mean(errors / np.linalg.norm(values, axis=1)), rel=1e-5)


def test_a_null_metric_is_reported_and_counts_for_no_patience(tutti):
    features, labels = classified()
    tutti.write_data(features, labels)
    tutti.write_data(features, labels % 2, "two.h5")
    train = {"epochs": 4, "metric": "roc_auc/2", "early_stopping": {"patience": 1}}
    schedule = {"type": "plateau", "patience": 0}
    config = job({"validation": "two.h5"}, metrics=["roc_auc"], schedule=schedule, train=train)
    run = tutti.train(config, ranks=2)
    assert run.result.stderr.count("train.metric 'roc_auc/2' is null") == 1
    assert run.column("lr") == [0.1] * 12

"""What the report shows of a model's predictions, against NumPy on the output of `tutti predict`."""

import base64
import re

import h5py
import numpy as np
import pytest

from jobs import CLASSES, classified, job
from model_files import N, field, full, model_file, node, state, total, view
from pages import HOSTILE, number, page_data
from test_model_file import file_job, predictions, small_data, small_job, write_fields

ADAM = {"type": "adam", "lr": 0.02}
PIXEL = "return [...arguments[0].getContext('2d').getImageData(arguments[1], arguments[2], 1, 1).data].slice(0, 3)"


def scores_of(tutti):
    return page_data(tutti.folder / "out" / "report.html")["scores"]


def row_of(example):
    return int(re.search(r"row (\d+)", example["place"])[1])


def levels(picture):
    shape = picture["height"], picture["width"]
    return np.frombuffer(base64.b64decode(picture["levels"]), "u1")[: np.prod(shape)].reshape(shape)


def assert_shows(picture, values):
    step = (picture["high"] - picture["low"]) / 254
    np.testing.assert_allclose(picture["low"] + step * levels(picture), values, atol=0.51 * step + 1e-4)


def rmse(errors, axis=None):
    return np.sqrt(np.mean(errors**2, axis))


def findings(page):
    return page.texts("#learning-findings h3")


def test_a_regression_has_its_scatter_its_errors_and_its_worst_samples(tutti, show):
    random = np.random.default_rng(0)
    features = random.normal(size=(300, 5))
    # The second quantity is noise.
    targets = np.stack([1000 + 50 * features[:, 0] + random.normal(size=300), random.normal(size=300)], 1)
    tutti.write_data(features[:200], targets[:200])
    tutti.write_data(features[200:], targets[200:], name="test.h5")
    data = {"validation": "test.h5", "target": {"dataset": "labels", "mean": "auto", "std": "auto"}}
    run = tutti.train(job(data, model=[{"linear": {"units": 2}}], loss="mse", optimizer=ADAM, output="out"))
    truth = targets[200:]
    errors = predictions(tutti, data="test.h5")["predictions"] - truth
    page = show()

    shown = [[number(cell) for cell in row[1:]] for row in page.rows(".errors")]
    np.testing.assert_allclose(shown, np.stack([rmse(errors, 0), errors.mean(0), truth.std(0, ddof=1)], 1), 5e-3)
    points = scores_of(tutti)["quantities"][0]["points"]
    np.testing.assert_allclose(points, np.stack([truth[:, 0], errors[:, 0]], 1), 1e-3, 1e-3)
    assert len(page.texts(".residuals circle")) == 2 * 100
    assert 850 < number(page.hover(".residuals rect")[0]) < 1150
    page.run("const list = document.querySelector('select'); list.selectedIndex = 1; list.onchange()")
    assert abs(number(page.hover(".residuals rect")[0])) < 4

    worst = np.argsort(-rmse(errors / run.run_file["data"]["target"]["std"], 1))[:8]
    assert [row[0] for row in page.rows(".worst")] == [f"'test.h5', dataset 'labels', row {row}" for row in worst]
    assert findings(page) == ["No better than predicting the mean, in 1 of 2 quantities"]
    assert "for output 1" in page.text("#learning-findings")


def test_a_forecast_is_drawn_beside_the_truth_and_held_against_the_last_state(tutti, show):
    name = "<img src=x onerror=alert(1)>"
    time, y, x = np.ogrid[:40, :10, :14]
    wind, heat = np.sin(0.4 * x + 0.3 * y - 0.05 * time), 280 + 9 * np.cos(0.5 * y + 0.3 * x - 0.04 * time)
    write_fields(tutti, {"wind": wind[:30], name: heat[:30]})
    write_fields(tutti, {"wind": wind[30:], name: heat[30:]}, "test.h5")
    names, scaled = ["wind", name], {"mean": "auto", "std": "auto"}
    data = {
        "validation": "test.h5",
        "input": {"dataset": names[::-1], "steps": [-1, 0], **scaled},
        "target": {"dataset": names, "steps": 1, **scaled},
    }
    model = [{"reshape": {"shape": [4, 10, 14]}}, {"conv2d": {"channels": 2, "kernel": 1}}]
    tutti.train(job(data, model=model, loss="mse", optimizer=ADAM, train={"epochs": 6}, output="out"))
    states = np.stack([wind, heat], 1)[30:]
    truth, predicted = states[2:], predictions(tutti, data="test.h5")["predictions"][:-1]
    page = show()

    rows = page.rows(".errors")
    assert [row[0] for row in rows] == names
    expected = [rmse(predicted - truth, (0, 2, 3)), rmse(states[1:-1] - truth, (0, 2, 3))]
    np.testing.assert_allclose([[number(row[column]) for row in rows] for column in (1, 4)], expected, 5e-3)
    assert "No better than repeating the last state" in findings(page)

    worst = scores_of(tutti)["worst"][0]
    sample = row_of(worst) - 1
    for channel, row in enumerate(worst["rows"]):
        assert_shows(row["truth"], truth[sample, channel])
        assert_shows(row["prediction"], predicted[sample, channel])
        assert_shows(row["error"], (predicted - truth)[sample, channel])
    assert page.texts(".example h3") == ["A typical sample", "The worst sample", "The next worst"]
    (tip,) = page.hover(".example:nth-last-child(2) figure:nth-of-type(6) canvas", x=3.5 / 14, y=6.5 / 10)
    assert number(tip) == pytest.approx(truth[sample, 1, 6, 3], abs=0.2)
    assert page.texts("img") == []


@pytest.mark.parametrize("loss", ["cross_entropy", "binary_cross_entropy"])
def test_a_mask_is_drawn_with_its_mistakes(tutti, show, loss):
    random = np.random.default_rng(0)
    masks = np.zeros((24, 12, 16), int)
    for mask in masks:
        y, x = random.integers(7, size=2)
        mask[y : y + 5, x : x + 8] = 1
    images = (masks + random.normal(0, 0.4, masks.shape))[:, None]
    channels = 2 if loss == "cross_entropy" else 1
    tutti.write_data(images, masks if channels == 2 else masks[:, None])
    model = [{"conv2d": {"channels": channels, "kernel": 1}}]
    optimizer = {"type": "adam", "lr": 0.3}
    tutti.train(
        job({"validation": "train.h5"}, model=model, loss=loss, optimizer=optimizer, train={"epochs": 8}, output="out")
    )
    logits = predictions(tutti)["predictions"]
    predicted = logits.argmax(1) if channels == 2 else logits[:, 0] > 0
    page = show()

    worst = scores_of(tutti)["worst"][0]
    sample, (row,) = row_of(worst), worst["rows"]
    assert worst["error"] == (predicted != masks).mean((1, 2)).max() == (predicted != masks)[sample].mean()
    assert (levels(row["truth"]) == masks[sample]).all()
    assert (levels(row["prediction"]) == predicted[sample]).all()
    y, x = np.argwhere(predicted[sample] < masks[sample])[0].tolist()
    mistakes = ".example:nth-last-child(2) figure:last-child canvas"
    assert page.hover(mistakes, (x + 0.5) / 16, (y + 0.5) / 12) == ["missed"]
    assert page.run(PIXEL, page.run("return document.querySelector(arguments[0])", mistakes), x, y) == [98, 163, 245]
    both, either = (predicted & masks).sum(), (predicted | masks).sum()
    (foreground,) = [row for row in page.rows("#scores .stack .stack > :first-child") if row[0] == "1"]
    assert foreground[-2:] == [f"{2 * both / (both + either):.3f}", f"{both / either:.3f}"]
    assert findings(page) == []


@pytest.mark.parametrize("shape", [(2, 3), (40,), (3, 60), (60, 3), (3, 5, 6), (9, 4, 5), (2, 2, 9, 4, 5)], ids=str)
def test_values_of_any_shape_are_drawn_even_if_some_are_missing(tutti, show, shape):
    features, _ = classified(6, shape)
    tutti.write_data(features, np.where(features > 1, np.nan, 2 * features))
    data = {"validation": "train.h5", "target": {"dataset": "labels", "fill": 0}}
    model = ["flatten", {"linear": {"units": int(np.prod(shape))}}, {"reshape": {"shape": shape}}]
    tutti.train(job(data, model=model, loss="mse", output="out"))
    assert len(show().texts(".example")) == 3
    errors = predictions(tutti)["predictions"] - np.where(features > 1, np.nan, 2 * features)
    worst = np.sqrt(np.nanmean(errors.reshape(6, -1) ** 2, 1)).max()
    assert scores_of(tutti)["worst"][0]["error"] == pytest.approx(worst, rel=1e-4)


def test_patches_of_volumes_are_cut_through_their_foreground(tutti, show):
    masks = np.zeros((2, 8, 8, 16), int)
    masks[:, 1, 6, 9:12] = 1
    tutti.write_data(np.random.default_rng(0).normal(size=(2, 1, 8, 8, 16)), masks)
    data = {"validation": "train.h5", "patches": {"size": [8, 8, 8]}}
    tutti.train(job(data, model=[{"conv3d": {"channels": 2, "kernel": 1}}], output="out"))
    show()
    typical = scores_of(tutti)["typical"]
    assert typical["place"].endswith("patch 1")
    assert [levels(row["truth"]).sum() for row in typical["rows"]] == [3, 3, 1]


def test_the_worst_samples_of_a_classifier_are_its_most_confident_mistakes(tutti, show):
    images, labels = classified(60, (1, 9, 7))
    tutti.write_data(images, np.array([[HOSTILE, "b", "c"][label] for label in labels], h5py.string_dtype()))
    model = ["flatten", {"linear": {"units": CLASSES}}]
    run = tutti.train(job({"validation": "train.h5"}, model=model, optimizer={"type": "sgd", "lr": 0.01}, output="out"))
    names = run.run_file["data"]["target"]["classes"]
    assert names == [HOSTILE, "b", "c"]
    odds = np.exp(predictions(tutti)["predictions"])
    given = (odds / odds.sum(1, keepdims=True))[np.arange(60), labels]
    expected = [row for row in np.argsort(given) if odds[row].argmax() != labels[row]][:8]
    page = show()
    worst = scores_of(tutti)["worst"]
    assert [row_of(example) for example in worst] == expected
    assert [1 - example["error"] for example in worst] == pytest.approx(given[expected], rel=1e-4)
    assert page.texts(".worst b") == [names[each] for row in expected for each in (labels[row], odds[row].argmax())]
    assert_shows(worst[0]["input"], images[expected[0], 0])
    assert page.texts("img") == []


def test_a_classifier_that_always_gives_the_commonest_class(tutti):
    features, _ = classified(200)
    tutti.write_data(features, (np.arange(200) % 10 == 0).astype(int))
    tutti.train(job({"validation": "train.h5"}, train={"epochs": 3}, output="out"))
    finding = "finding: No better than the majority class. The accuracy is 90.0%. Always answering '0' gives 90.0%."
    assert finding in tutti("report", "out").assert_done().stdout


def test_a_captured_classifier_is_scored_against_its_labels(tutti, show):
    config = small_job(tutti)
    config["data"]["validation"] = tutti.copy_of("train.h5")
    tutti.train(config)
    expected = np.zeros((3, 3), int)
    np.add.at(expected, (small_data()["label"], predictions(tutti)["logits"].argmax(1)), 1)
    page = show()
    assert [[int(cell or 0) for cell in row[1:]] for row in page.rows(".matrix")] == expected.tolist()
    assert "The output 'logits' is taken as it is for a prediction of the field 'label'" in page.text("#scores")


@pytest.mark.parametrize("has_twin", [False, True], ids=["one target", "two that could be"])
def test_a_captured_regression_is_scored_in_the_files_units_if_its_target_can_be_told(tutti, show, has_twin):
    output = node("multiply", field("x", [2]), state("gain", np.ones((), "f4")))
    error = node("subtract", output, field("y", [2]))
    if has_twin:
        error = node("multiply", error, field("z", [2]))
    model = model_file({"guess": output}, (total(view(node("multiply", error, error), [N, 2])), full(N)))
    x = np.random.default_rng(0).normal(size=(20, 2)).astype("f4")
    fields = {"x": x, "y": 100 + 5 * x**3} | ({"z": np.ones_like(x)} if has_twin else {})
    config = file_job(tutti, model, fields, {"y": {"mean": 100, "std": 10}})
    config["data"]["validation"] = tutti.copy_of("train.h5")
    run = tutti.train(config)
    page = show()
    if has_twin:
        assert "outputs are not shown" in page.text("#scores")
        assert scores_of(tutti)["loss"] == pytest.approx(run.column("loss", "validation")[-1])
    else:
        errors = 100 + 10 * run.weights["gain"] * x - fields["y"]
        assert [number(row[1]) for row in page.rows(".errors")] == pytest.approx(rmse(errors, 0), rel=1e-3)

"""`tutti evaluate` gives scikit-learn's figures, and the loss that validation reported."""

import re
import shutil

import h5py
import numpy as np
import pytest
from sklearn import metrics

from harness import Run, Tutti
from jobs import classified, job
from trained import evaluate, predict, softmax, train_identity

KEYS = ("precision", "recall", "f1")


def close(expected, tolerance=1e-9):
    return pytest.approx(expected, rel=tolerance, abs=tolerance)


def column(figures, key, of="classes"):
    return [each[key] for each in figures[of]]


def tied_logits(rows, classes, seed=0):
    """Labels that the logits tell something of. Rows repeat, and so do values within a row."""
    random = np.random.default_rng(seed)
    kinds = random.normal(size=(rows // 4, classes)).astype("f4").astype("f8")
    kinds[::3, 1] = kinds[::3].max(1)
    logits = kinds[random.integers(len(kinds), size=rows)]
    return logits, (logits + random.normal(size=logits.shape)).argmax(1)


def assert_retrieval(figures, labels, predicted, classes=None):
    *each, support = metrics.precision_recall_fscore_support(labels, predicted, labels=classes, zero_division=0)
    assert column(figures, "support") == list(support)
    for key, values in zip(KEYS, each, strict=True):
        assert column(figures, key) == close(list(values))
    for average in ("macro", "weighted"):
        scores = metrics.precision_recall_fscore_support(labels, predicted, average=average, zero_division=0)
        assert [figures[average][key] for key in KEYS] == close(list(scores[:3]))


def assert_classification(figures, logits, labels):
    classes, predicted, scores = list(range(logits.shape[1])), logits.argmax(1), softmax(logits)
    assert figures["targets"] == len(labels)
    assert figures["accuracy"] == close(metrics.accuracy_score(labels, predicted))
    assert figures["confusion_matrix"] == metrics.confusion_matrix(labels, predicted, labels=classes).tolist()
    assert_retrieval(figures, labels, predicted, classes)
    for k, accuracy in figures["top_k_accuracy"].items():
        assert accuracy == close(metrics.top_k_accuracy_score(labels, logits, k=int(k), labels=classes))
    areas = [metrics.roc_auc_score(labels == c, scores[:, c]) if c in labels else None for c in classes]
    assert column(figures, "roc_auc") == close(areas)
    assert figures["roc_auc"] == close(np.mean([area for area in areas if area is not None]))
    assert figures["roc_auc_is_exact"]


def assert_validation_loss(figures, run):
    assert figures["loss"] == close(run.events("validation")[-1]["loss"], 1e-5)


@pytest.mark.parametrize(
    ("ranks", "flags"), [(1, ()), (1, ("--set", "data.memory=2KiB")), (3, ("--set", "data.batch_size=6"))], ids=str
)
def test_classes_with_ties(tutti, ranks, flags):
    logits, labels = tied_logits(200, 7)
    run = train_identity(tutti, logits, labels)
    figures = evaluate(tutti, run.output, "--top-k", "4,1,7,2", *flags, ranks=ranks)
    assert list(figures["top_k_accuracy"]) == ["1", "2", "4"]
    assert_classification(figures, logits, labels)
    assert figures["roc_auc"] == close(metrics.roc_auc_score(labels, softmax(logits), multi_class="ovr"))
    assert figures["loss"] == close(metrics.log_loss(labels, softmax(logits)))


def test_absent_and_ignored_classes_under_a_weighted_loss(tutti):
    logits, labels = tied_logits(120, 6)
    logits[:, 4] = -9  # neither labelled nor predicted, while class 5 is only predicted
    labels[labels >= 4] = -101
    loss = {"type": "cross_entropy", "ignore_class": -100, "label_smoothing": 0.1, "class_weights": [1, 2, 3, 0, 5, 6]}
    run = train_identity(tutti, logits, labels + 1, {"target": {"dataset": "labels", "first_class": 1}}, loss=loss)
    figures = evaluate(tutti, run.output)
    assert (figures["samples"], column(figures, "name")) == (120, list("123456"))
    assert_classification(figures, logits[labels >= 0], labels[labels >= 0])
    assert_validation_loss(figures, run)


def test_a_class_for_each_pixel(tutti):
    logits, labels = tied_logits(5 * 6 * 4, 3)
    labels[::7] = 255
    images = logits.reshape(5, 6, 4, 3).transpose(0, 3, 1, 2)
    run = train_identity(tutti, images, labels.reshape(5, 6, 4), loss={"type": "cross_entropy", "ignore_class": 255})
    figures, kept = evaluate(tutti, run.output), labels != 255
    assert_classification(figures, logits[kept], labels[kept])
    assert figures["mean_iou"] == close(metrics.jaccard_score(labels[kept], logits[kept].argmax(1), average="macro"))
    assert_validation_loss(figures, run)


def test_a_class_for_each_step_but_the_padded_ones(tutti):
    logits, labels = tied_logits(9 * 8, 4)
    real = (np.arange(8) <= np.arange(9)[:, None]).ravel()
    steps = (logits * real[:, None]).reshape(9, 8, 4)
    run = train_identity(tutti, steps, labels.reshape(9, 8), before=["mask_padding"])
    figures = evaluate(tutti, run.output)
    assert_classification(figures, logits[real], labels[real])
    assert figures["perplexity"] == close(np.exp(figures["loss"]))
    assert_validation_loss(figures, run)


def test_yes_or_no(tutti):
    logits, labels = tied_logits(100, 2)
    margin, names = (logits[:, 1:] - logits[:, :1]).round(1), np.array(["background", "signal"], object)
    run = train_identity(tutti, margin, names[labels], loss={"type": "binary_cross_entropy", "pos_weight": 3})
    figures, predicted = evaluate(tutti, run.output), margin[:, 0] > 0
    assert column(figures, "name") == list(names)
    assert figures["accuracy"] == close(metrics.accuracy_score(labels, predicted))
    assert figures["confusion_matrix"] == metrics.confusion_matrix(labels, predicted).tolist()
    assert figures["roc_auc"] == close(metrics.roc_auc_score(labels, margin))
    assert_retrieval(figures, labels, predicted)
    assert_validation_loss(figures, run)


def test_several_labels_with_some_missing(tutti):
    logits = tied_logits(80, 4)[0].round(1)
    targets = (logits + np.random.default_rng(1).normal(size=logits.shape) > 0.5).astype("f4")
    whole = targets.astype(int)
    targets[-10:] = np.nan
    run = train_identity(
        tutti, logits, targets, {"target": {"dataset": "labels", "fill": 0}}, loss="binary_cross_entropy"
    )
    figures, labels, scores = evaluate(tutti, run.output, ranks=2), whole[:-10], logits[:-10]
    assert figures["accuracy"] == close(1 - metrics.hamming_loss(labels, scores > 0))
    assert column(figures, "roc_auc") == close(list(metrics.roc_auc_score(labels, scores, average=None)))
    assert figures["roc_auc"] == close(metrics.roc_auc_score(labels, scores))
    assert "confusion_matrix" not in figures
    assert_retrieval(figures, labels, scores > 0)
    assert_validation_loss(figures, run)


@pytest.mark.parametrize(("loss", "ranks"), [("mse", 1), ("mae", 1), ("huber", 2)])
def test_regression_is_scored_in_the_units_of_the_file(tutti, loss, ranks):
    random, mean, deviation = np.random.default_rng(0), np.array([1e9, -3, 7]), np.array([2, 0.01, 1])
    outputs = random.normal(size=(50, 3)).astype("f4")
    predicted = outputs * deviation + mean
    targets = predicted + random.normal(size=outputs.shape) * deviation
    targets[:, 2], targets[::5, 0] = 7.1, np.nan
    target = {"dataset": "labels", "mean": mean.tolist(), "std": deviation.tolist(), "fill": 0}
    run = train_identity(tutti, outputs, targets, {"target": target}, loss=loss)
    figures, known = evaluate(tutti, run.output, ranks=ranks), ~np.isnan(targets)
    pairs = [(targets[known[:, i], i], predicted[known[:, i], i]) for i in range(3)]
    for key, score in (("mse", metrics.mean_squared_error), ("mae", metrics.mean_absolute_error)):
        assert column(figures, key, "outputs") == close([score(*pair) for pair in pairs])
        assert figures[key] == close(score(targets[known], predicted[known]))
    r2 = [metrics.r2_score(*pair) for pair in pairs[:2]] + [0]  # as for any constant target
    assert column(figures, "r2", "outputs") == close(r2, 1e-6)
    assert figures["r2"] == close(np.mean(r2), 1e-6)
    assert_validation_loss(figures, run)
    assert re.search(rf"^R2 +{np.mean(r2):.4f}$", tutti("evaluate", run.output).assert_done().stdout, re.MULTILINE)


def test_roc_auc_is_estimated_when_the_positives_do_not_fit(tutti):
    logits, labels = tied_logits(20_000, 3)
    run = train_identity(tutti, logits, labels)
    exact, estimated = evaluate(tutti, run.output), evaluate(tutti, run.output, "--set", "data.memory=1MiB")
    assert (exact["roc_auc_is_exact"], estimated["roc_auc_is_exact"]) == (True, False)
    assert estimated["roc_auc"] == pytest.approx(exact["roc_auc"], abs=0.02)
    assert estimated["confusion_matrix"] == exact["confusion_matrix"]
    assert evaluate(tutti, run.output, "--no-roc-auc")["roc_auc"] is None


def test_fifty_thousand_classes(tutti):
    features, labels = classified(12)
    tutti.write_data(features, labels * 20_000)
    run = tutti.train(job({"validation": "train.h5"}, model=[{"linear": {"units": 50_000}}], checkpoint=False))
    figures, predicted = evaluate(tutti, run.output), predict(tutti, run.output).argmax(1)
    cells, counts = np.unique(np.stack([labels * 20_000, predicted], 1), axis=0, return_counts=True)
    assert figures["confusion_cells"] == np.column_stack([cells, counts]).tolist()
    assert len(figures["classes"]) == 50_000
    assert len(tutti("evaluate", run.output).assert_done().stdout.splitlines()) < 70


def test_a_validation_fraction_on_more_ranks_than_samples(tutti):
    tutti.write_data(*classified(20))
    run = tutti.train(job({"validation": {"fraction": 0.1}}))
    for ranks in (1, 3):
        figures = evaluate(tutti, run.output, ranks=ranks)
        assert (figures["samples"], figures["accuracy"]) == (2, run.events("validation")[-1]["accuracy"])
        assert_validation_loss(figures, run)
    tutti.write_data(*classified(21))
    tutti("evaluate", run.output).assert_error("21 samples", "from 20", "--data")


def test_the_validation_files_are_found_from_another_directory(tutti):
    tutti.write_data(*classified())
    run = tutti.train(job({"validation": "train.h5"}, output="runs/first"))
    assert_validation_loss(evaluate(Tutti(tutti.folder / "runs"), "first/"), run)
    shutil.move(run.output, tutti.folder / "runs" / "moved")
    assert_validation_loss(evaluate(Tutti(tutti.folder / "runs"), "moved"), Run(None, tutti.folder / "runs" / "moved"))
    (tutti.folder / "copy-of-train.h5").unlink()
    Tutti(tutti.folder / "runs")("evaluate", "moved").assert_error("copy-of-train.h5", "--data")


def test_subnormal_values_do_not_pass_for_changed_data(tutti):
    features, labels = classified()
    features[:, 0] = np.where(features[:, 0] > 0, 1e-41, -1e-43)  # as in the tails of a Gaussian
    tutti.write_data(features.astype("f4"), labels)
    run = tutti.train(job({"validation": "train.h5"}))
    assert evaluate(tutti, run.output)["loss"] == close(run.column("loss", "validation")[-1], 1e-5)


def test_the_table_shows_imported_class_names_as_text(tutti):
    names = ["\x1b[2Jcat", "größer", 'say "{}"']
    quoted = [name.replace('"', '""') for name in names]
    tutti.write("pets.csv", "size,kind\n" + "".join(f'{i % 3},"{quoted[i % 3]}"\n' for i in range(12)))
    tutti("import", "csv", "pets.csv", "--label", "kind", "--out", "train.h5").assert_done()
    with h5py.File(tutti.folder / "train.h5") as file:
        features, labels = file["features"][()], file["labels"][()]
    run = tutti.train(job())
    (tutti.folder / "train.h5").unlink()
    tutti.write_data(features, 0 * labels, "inputs.h5")
    tutti.write_data(0 * features, labels, "targets.h5")
    flags = ("--data", "inputs.h5", "--targets", "targets.h5")
    figures, table = evaluate(tutti, run.output, *flags), tutti("evaluate", run.output, *flags).assert_done().stdout
    assert (column(figures, "name"), column(figures, "support")) == (names, [4, 4, 4])
    assert "\x1b" not in table
    assert re.search(rf"^accuracy +{figures['accuracy']:.4f}$", table, re.MULTILINE)
    assert re.search("^größer +" + " +".join(map(str, figures["confusion_matrix"][1])) + "$", table, re.MULTILINE)


def test_targets_that_cannot_be_scored_are_refused(tutti):
    features, labels = classified()
    tutti.write_data(features, labels)
    run = tutti.train(job(loss={"type": "cross_entropy", "ignore_class": -1}))
    tutti("evaluate", run.output).assert_error("data.validation", "--data")
    for bad, facts in ((features, ["[5]", "data.target"]), (0 * labels - 1, ["nothing", "ignored"])):
        tutti.write_data(features, bad, "bad.h5")
        tutti("evaluate", run.output, "--data", "bad.h5").assert_error("bad.h5", *facts)
    labels[17] = 3
    tutti.write_data(features, labels, "bad.h5")
    refusal = tutti("evaluate", run.output, "--data", "bad.h5", ranks=2)
    refusal.assert_error("bad.h5", "row 17")
    assert refusal.stdout == ""

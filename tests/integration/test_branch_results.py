"""The other commands on a model with several inputs and outputs."""

import json
import re

import numpy as np
import pytest

from browser import chromium
from harness import PROGRAM, mentions
from jets import (
    JETS,
    ROUNDING,
    jet_job,
    jet_losses,
    jet_outputs,
    jets,
    job_on,
    layer,
    predicted,
    total,
    train_jets,
    write,
    write_jet_files,
)
from pages import PAGE_DATA
from trained import evaluate, softmax
from weights import assert_close

data = pytest.fixture(write_jet_files, autouse=True)
finished = pytest.fixture(train_jets, scope="module")


@pytest.mark.parametrize("ranks", [1, 3])
def test_predict_writes_each_output_from_the_inputs_alone(tutti, finished, ranks):
    inputs = {name: jets(11, seed=2)[name] for name in ("jet", "image")}
    write(tutti, inputs, "new.h5")
    expected = jet_outputs(finished.weights, inputs)
    outputs = predicted(tutti, finished.output, "--data", "new.h5", ranks=ranks)
    assert_close(outputs, expected | {"predictions": expected["tagger"]}, ROUNDING)


def test_probabilities_leave_a_regression_as_it_is(tutti, finished):
    expected = jet_outputs(finished.weights, jets())
    outputs = predicted(tutti, finished.output, "--data", "train.h5", "--probabilities")
    np.testing.assert_allclose(outputs["tagger"], softmax(expected["tagger"]), atol=ROUNDING)
    np.testing.assert_allclose(outputs["calibration"], expected["calibration"], atol=ROUNDING)


@pytest.mark.parametrize(("files", "fact"), [("new.h5", "image"), ("jet=new.h5", "image"), ("jets=new.h5", "jets")])
def test_predict_names_a_missing_or_unknown_input(tutti, finished, files, fact):
    write(tutti, {"jet": jets()["jet"]}, "new.h5")
    tutti("predict", finished.output, "--data", files, "--out", "predicted.h5").assert_error(fact)


@pytest.mark.parametrize("second", ["sign", "classes"])
def test_each_output_over_classes_has_its_own_names(tutti, second):
    names = {"tagger": [b"bottom", b"charm", b"light"], second: [b"minus", b"plus"]}
    fields = {
        "jet": jets()["jet"],
        "flavour": np.array(names["tagger"])[jets()["flavour"]],
        "charge": np.array(names[second])[np.arange(23) % 2],
    }
    model = [layer("linear", "jet", units=3, name="tagger"), layer("linear", "jet", units=2, name=second)]
    losses = [
        {"type": "cross_entropy", "output": "tagger", "target": "flavour"},
        {"type": "cross_entropy", "target": "charge"},
    ]
    outputs = predicted(tutti, tutti.train(job_on(tutti, fields, model, losses)).output, "--data", "train.h5")
    assert {name: outputs[f"{name}_classes"].tolist() for name in names} == names
    assert outputs[second].shape == (23, 2)
    if second != "classes":
        assert outputs["classes"].tolist() == names["tagger"]


@pytest.mark.parametrize("ranks", [1, 2])
def test_evaluate_scores_each_loss(tutti, finished, ranks):
    scores = evaluate(tutti, finished.output, "--data", "train.h5", ranks=ranks)
    losses = jet_losses(finished.weights, jets())
    assert scores["loss"] == pytest.approx(total(losses), rel=ROUNDING)
    assert {name: each["loss"] for name, each in scores["losses"].items()} == pytest.approx(losses, rel=ROUNDING)
    assert scores["losses"]["calibration"]["mse"] == pytest.approx(losses["calibration"], rel=ROUNDING)
    assert len(scores["losses"]["tagger"]["confusion_matrix"]) == 3


def test_evaluate_prints_a_section_for_each_loss(tutti, finished):
    text = tutti("evaluate", finished.output).assert_done().stdout.lower()
    places = [text.index(word) for word in ("loss", "tagger", "accuracy", "calibration", "mae")]
    assert places == sorted(places)


def test_an_exported_model_has_named_inputs_and_outputs(tutti):
    if not [path for folder in (".", "../lib/tutti") for path in (PROGRAM.parent / folder).glob("libtutti_onnx.so")]:
        pytest.skip("built without ONNX")
    onnxruntime = pytest.importorskip("onnxruntime", reason="run tests/fetch-python-tools.sh")
    model = jet_job()["model"]
    model[1:1] = ["sigmoid", layer("multiply", ["dense", 1]), layer("add", [2, "dense"], name="sum")]
    model[-4] = layer("concat", ["sum", "flat", "jet"])
    scales = {"image": {"mean": [1, -2], "std": 3}, "energy": {"mean": 5, "std": 2}}
    run = tutti.train(jet_job(fields=scales, model=model))
    expected = predicted(tutti, run.output, "--data", "train.h5")
    tutti("export", run.output, "--onnx", "model.onnx").assert_done()

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(tutti.folder / "model.onnx", options, providers=["CPUExecutionProvider"])
    shapes = {each.name: each.shape for each in session.get_inputs()}
    assert shapes == {"jet": ["batch", 5], "image": ["batch", 2, 4, 5]}
    names = [each.name for each in session.get_outputs()]
    outputs = session.run(names, {name: jets()[name].astype("f4") for name in ("jet", "image")})
    del expected["predictions"]
    assert_close(dict(zip(names, outputs, strict=True)), expected, 1e-5)


def test_the_report_has_the_scores_of_each_loss_with_its_own_classes(tutti):
    run = tutti.train(jet_job({"validation": "train.h5"}))
    tutti("report", run.output, "--out", "report.html").assert_done()
    losses = json.loads(PAGE_DATA.search((tutti.folder / "report.html").read_text())[1])["scores"]["losses"]
    (tagging,), (calibrating,) = ([each for each in losses.values() if ("matrix" in each) == has] for has in (1, 0))
    fields = jets()
    outputs = jet_outputs(run.weights, fields)
    pairs, counts = np.unique([fields["flavour"], outputs["tagger"].argmax(1)], axis=1, return_counts=True)
    assert sorted(tagging["matrix"]["cells"]) == np.vstack([pairs, counts]).T.tolist()
    assert calibrating["mse"] == pytest.approx(np.mean((outputs["calibration"] - fields["energy"]) ** 2), rel=1e-3)


def test_the_report_has_the_curves_of_each_loss(tutti, finished):
    tutti("report", finished.output, "--out", "report.html").assert_done()
    page = (tutti.folder / "report.html").read_text()
    content = json.loads(re.search(r'<script id="data"[^>]*>(.*?)</script>', page)[1])
    assert content["notes"] == []
    with chromium() as browser:
        learning = browser.open(tutti.folder / "report.html").text("#learning")
    assert "tagger" in learning
    assert "calibration" in learning


def test_the_doctor_finds_no_fault(tutti):
    tutti.write_job(jet_job({"validation": "valid.h5"}, precision="fp32"))
    result = tutti("doctor", "job.yaml", "--json", "--seconds", "0.05").assert_done()
    # Whether cores are idle or too few depends on the machine.
    assert {finding["check"] for finding in json.loads(result.stdout)["findings"]} <= {"threads", "sharing"}


def test_the_summary_shows_where_inputs_come_from(tutti):
    tutti.write("job.yaml", JETS)
    lines = tutti("summary", "job.yaml").assert_done().stdout.splitlines()
    for words in (("dense", "jet"), ("cells", "image"), ("concat", "dense", "flat"), ("calibration", "trunk")):
        assert any(all(mentions(line, word) for word in words) for line in lines), (words, lines)


def test_the_summary_prints_the_graph_of_a_training_step(tutti):
    tutti.write("job.yaml", JETS)
    plain, graph = (tutti("summary", "job.yaml", *flags).assert_done().stdout for flags in ([], ["--graph"]))
    added = "\n".join(line for line in graph.splitlines() if line not in plain.splitlines())
    assert [word for word in ("concat", "cross_entropy", "gradient", "update") if word not in added] == [], added

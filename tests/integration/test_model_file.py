"""Runs that take a model file, without PyTorch: export, bad input, the output folder, idle ranks and precisions."""

import json
import re
import shutil

import h5py
import numpy as np
import onnx
import pytest

import model_cases as cases
from harness import PROGRAM, ROOT, Run
from model_files import N, constant, field, full, model_file, node, state, total, view
from test_checkpoints import contents, go_back_to
from trained import evaluate
from weights import assert_close, assert_same_bits, encode

ROWS = 9
needs_onnx = pytest.mark.skipif(
    not [path for folder in (".", "../lib/tutti") for path in (PROGRAM.parent / folder).glob("libtutti_onnx.so")],
    reason="built without ONNX",
)


def write_fields(tutti, fields, name="train.h5"):
    with h5py.File(tutti.folder / name, "w") as file:
        file.update(fields)


def file_job(tutti, model, fields, options=None, **sections):
    """Writes the model and the data. `options` has further keys for some fields."""
    tutti.write("net.tutti", model if isinstance(model, bytes) else model.encode())
    write_fields(tutti, fields)
    named = {name: {"dataset": name} | (options or {}).get(name, {}) for name in fields}
    return {
        "model": {"file": "net.tutti"},
        "data": {"train": "train.h5", "fields": named, "batch_size": 4},
        "optimizer": {"type": "sgd", "lr": 0.1},
        "train": {"epochs": 2},
        "output": "out",
    } | sections


def small_model(seed=0, activation="tanh", table="parameter", *, has_loss=True):
    """Three classes, from five values and two ids."""
    random = np.random.default_rng(seed)
    rows = state("table.weight", random.normal(size=(6, 3)).astype("f4"), table)
    weight = state("head.weight", random.normal(size=(3, 5)).astype("f4"))
    product = node("matmul", field("x", [5]), view(weight, [5, 3], [1, 5]), shape=[N, 3], module="head")
    looked_up = node("lookup", rows, field("ids", [2], "int", range=[0, 6]), shape=[N, 2, 3], padding=-1)
    hidden = node("add", node(activation, product), view(node("sum", looked_up, shape=[N, 1, 3]), [N, 3]))
    logits = node("multiply", hidden, constant("scale", np.array([1.25, 0.75, 1.5], "f4")))
    label = view(field("label", [], "int", range=[0, 3]), [N, 1])
    picked = node("gather", node("softmax", logits, axis=1), label, shape=[N, 1], axis=1)
    return model_file({"logits": logits}, (total(node("negate", node("log", picked))), full(N)) if has_loss else None)


def small_data():
    random = np.random.default_rng(2)
    x = random.normal(size=(ROWS, 5)).astype("f4")
    return {"x": x, "ids": random.integers(6, size=(ROWS, 2)), "label": random.integers(3, size=ROWS)}


def small_job(tutti, model=None, **sections):
    return file_job(tutti, model or small_model(), small_data(), **sections)


def predictions(tutti, folder="out", data="train.h5"):
    tutti("predict", folder, "--data", data, "--out", "predicted.h5", "--overwrite").assert_done()
    with h5py.File(tutti.folder / "predicted.h5") as file:
        return {name: values[()] for name, values in file.items()}


def exported(tutti, folder="out"):
    tutti("export", folder, "--onnx", "model.onnx").assert_done()
    model = onnx.load(str(tutti.folder / "model.onnx"))
    onnx.checker.check_model(model, full_check=True)
    return model


def assert_predicts_alike(tutti, model, fields, batches=(4,)):
    """Each batch is predicted alone, since an output may depend on all of it."""
    onnxruntime = pytest.importorskip("onnxruntime", reason="run tests/fetch-python-tools.sh")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    names = [port.name for port in session.get_outputs()]
    for rows in batches:
        write_fields(tutti, {name: values[:rows] for name, values in fields.items()}, "batch.h5")
        feed = {port.name: fields[port.name][:rows].reshape(rows, *port.shape[1:]) for port in session.get_inputs()}
        got = dict(zip(names, session.run(None, feed), strict=True))
        expected = {name: y for name, y in predictions(tutti, data="batch.h5").items() if name in names}
        assert [name for name in names if np.isnan(expected[name]).any()] == []
        differing = [name for name in names if not np.allclose(got[name], expected[name], rtol=2e-5, atol=2e-5)]
        assert differing == []
        assert_close(got, expected, 2e-5)


def train_outputs(tutti, outputs):
    """The loss touches none of the outputs, which may be infinite."""
    model = model_file(outputs, (total(cases.X), full(N)))
    fields = {entry["name"]: cases.samples(4)[entry["name"]] for entry in model.description["fields"]}
    tutti.train(file_job(tutti, model, fields, optimizer={"type": "sgd", "lr": 1e-3}, train={"iterations": 1}))
    return fields


@needs_onnx
def test_onnx_runtime_agrees_on_every_op_at_any_batch_size(tutti):
    fields = train_outputs(tutti, cases.EXPORTED)
    assert_predicts_alike(tutti, exported(tutti), fields, (1, 3, 4))


def test_the_cases_cover_every_op_of_the_format():
    text = (ROOT / "docs/model-file.md").read_text().split("| Op | Inputs |")[1].split("\n## ")[0]
    first_column = " ".join(re.findall(r"^\|(.*?)\|", text, re.MULTILINE))
    listed = set(re.findall(r"`(\w+)`", first_column + text.split("The functions of one input")[1]))
    assert len(listed) > 70
    assert listed == cases.ops_in(cases.EXPORTED | cases.WITHOUT_ONNX_FORM | {"normed": cases.NORMED})


@needs_onnx
def test_plain_views_need_no_computed_indices(tutti):
    train_outputs(tutti, cases.VIEWS)
    assert "Range" not in {each.op_type for each in exported(tutti).graph.node}


@needs_onnx
@pytest.mark.parametrize("op", cases.WITHOUT_ONNX_FORM)
def test_an_op_without_an_onnx_form_is_refused_by_name_and_module(tutti, op):
    train_outputs(tutti, {"y": cases.WITHOUT_ONNX_FORM[op]})
    tutti("export", "out", "--onnx", "model.onnx").assert_error(op, "head.odd", "ONNX")
    assert not (tutti.folder / "model.onnx").exists()


@needs_onnx
def test_the_export_has_the_normalisation_and_the_class_names(tutti):
    names, auto = ["cat", "dög", "eel"], {"mean": "auto", "std": "auto"}
    fields = small_data()
    fields["x"] = fields["x"] * 30 + 100
    model = small_model(has_loss=False)
    labels = np.array([names[row % 3] for row in range(ROWS)], h5py.string_dtype())
    loss = {"type": "cross_entropy", "target": "label"}
    tutti.train(file_job(tutti, model, fields | {"label": labels}, {"x": auto}, loss=loss))
    classifier = exported(tutti)
    assert {entry.key: json.loads(entry.value) for entry in classifier.metadata_props} == {
        "classes": names,
        "logits_classes": names,
    }
    assert {"head.weight", "table.weight"} <= {tensor.name for tensor in classifier.graph.initializer}
    assert_predicts_alike(tutti, classifier, fields)

    (tutti.folder / "model.onnx").unlink()
    fields["label"] = fields["x"][:, :3] * 7 - 50
    config = file_job(tutti, model, fields, {"x": auto, "label": auto}, loss=loss | {"type": "mse"})
    tutti.train(config, "--overwrite")
    assert_predicts_alike(tutti, exported(tutti), fields)
    assert predictions(tutti)["logits"].mean() > 300


def flipped(content, part):
    assert content.count(part) >= 1
    place = content.index(part)
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


def with_node(kind, graph="train", **keys):
    model = small_model()
    model.first(kind, graph).update(keys)
    return model.encode()


def with_sample_shape(shape):
    model = small_model()
    model.description["fields"][0]["shape"] = shape
    return model.encode()


GOOD = small_model()
BAD_FILES = {
    "empty": (b"", "cut short"),
    "cut in the header": (GOOD.encode()[:200], "cut short"),
    "cut in a tensor": (GOOD.encode()[:-2], "cut short"),
    "text": (b"class Net(nn.Module): pass\n", "not a model file"),
    "flipped graph": (flipped(GOOD.encode(), b"tanh"), "graph", "checksum"),
    "flipped weight": (flipped(GOOD.encode(), GOOD.tensors["head.weight"].tobytes()), "head.weight", "checksum"),
    "flipped constant": (flipped(GOOD.encode(), GOOD.tensors["scale"].tobytes()), "scale", "checksum"),
    "newer": (GOOD.encode(version="2"), "version 2", "Upgrade"),
    "only weights": (encode(GOOD.tensors), "only weights", "init.weights"),
    "unknown op": (with_node("tanh", op="wobble", module="head.act"), "wobble", "head.act", "no such op"),
    "unknown op in predict": (with_node("tanh", "predict", op="wobble"), "wobble", "no such op"),
    "unknown op in evaluate": (with_node("tanh", "evaluate", op="wobble"), "wobble", "no such op"),
    "later input": (with_node("tanh", inputs=[99]), "node that is not there"),
    "wrong shape": (with_node("matmul", shape=[{"n": [0, 1, 0]}, 4]), "matmul", "head", "[4, 3]", "[4, 4]"),
    "huge shape": (with_node("full", shape=[2**40, 2**40]), "full"),
    "strides outside": (with_node("view", strides=[1, 6]), "view", "strides", "does not lie within"),
    "too few strides": (with_node("view", strides=[1]), "view", "strides"),
    "fractional shape": (with_sample_shape([5.5]), "whole number"),
    "missing key": (with_node("softmax", axis=None), "softmax", "axis"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_refused_before_anything_is_written(tutti, name):
    content, *facts = BAD_FILES[name]
    tutti.attempt(file_job(tutti, content, small_data())).assert_error("net.tutti", *facts)
    assert not list(tutti.folder.glob("out/*"))


def test_what_is_no_file_is_refused(tutti):
    (tutti.folder / "folder.tutti").mkdir()
    tutti.attempt(small_job(tutti) | {"model": {"file": "folder.tutti"}}).assert_error("folder.tutti", "folder")
    tutti.attempt(small_job(tutti) | {"model": {"file": "absent.tutti"}}).assert_error("absent.tutti")


def with_value(name, place, value):
    values = small_data()[name].astype(type(value))
    values[place] = value
    return {name: values}


@pytest.mark.parametrize(
    ("change", "facts"),
    [
        ({"ids": None}, ["ids", "data.fields"]),
        ({"label": None}, ["label", "data.fields"]),
        ({"x": np.zeros((ROWS, 6))}, ["x", "[6]", "[5]"]),
        ({"x": np.zeros((ROWS, 1, 5))}, ["x", "[1, 5]", "[5]", "shape"]),
        ({"label": np.zeros((ROWS, 2), int)}, ["label", "[2]"]),
        (with_value("ids", (7, 1), 6), ["row 7", "ids", "6", "0 to 5"]),
        (with_value("ids", (7, 1), 2**32), ["row 7", "ids", "4294967296"]),
        (with_value("ids", (3, 0), 1.5), ["row 3", "ids", "1.5", "whole"]),
        (with_value("label", 2, -1), ["row 2", "label", "-1", "0 to 2"]),
    ],
)
def test_fields_that_do_not_suit_the_model_are_refused(tutti, change, facts):
    fields = {name: values for name, values in (small_data() | change).items() if values is not None}
    tutti.attempt(file_job(tutti, GOOD, fields)).assert_error(*facts)


def test_there_is_one_source_of_the_loss(tutti):
    tutti.attempt(small_job(tutti, loss="mse")).assert_error("loss", "net.tutti", "of its own")
    tutti.attempt(small_job(tutti, small_model(has_loss=False))).assert_error("loss")


def test_the_output_folder_stands_alone(tutti):
    config = small_job(tutti)
    config["data"]["validation"] = "train.h5"
    run = tutti.train(config)
    assert (run.output / "model.tutti").read_bytes() == GOOD.encode()
    loss, before = run.column("loss", "validation")[-1], predictions(tutti)
    (tutti.folder / "net.tutti").unlink()
    run.output.rename(tutti.folder / "moved")

    assert evaluate(tutti, "moved")["loss"] == pytest.approx(loss, rel=1e-6)
    assert_same_bits(predictions(tutti, "moved"), before)
    tutti("report", "moved").assert_done()
    assert "head" in (tutti.folder / "moved/report.html").read_text("utf-8")
    if not needs_onnx.args[0]:
        exported(tutti, "moved")
    assert "head" in tutti("summary", "moved/run.yaml").assert_done().stdout
    tutti("doctor", "moved/run.yaml", "--seconds=0.05").assert_done()
    tutti("train", "moved/run.yaml", "--set=output=moved", "--set=train.epochs=5", "--profile").assert_done()
    assert "head" in (tutti.folder / "moved/profile/ops.json").read_text()


def test_a_new_capture_resumes_only_if_it_has_the_same_graph(tutti):
    config = small_job(tutti, checkpoint={"every": 2, "keep": 9})
    expected = tutti.train(config).weights
    go_back_to(tutti, 2)
    before = contents(tutti)
    other_constant = small_model()
    other_constant.tensors["scale"] += 1
    for other in (small_model(activation="sin"), other_constant):
        tutti.write("net.tutti", other.encode())
        tutti.attempt(config).assert_error("model")
        assert contents(tutti) == before
    tutti.write("net.tutti", small_model(seed=1).encode())
    assert_same_bits(tutti.train(config).weights, expected)
    assert (tutti.folder / "out/model.tutti").read_bytes() == GOOD.encode()


def test_a_users_own_model_in_the_output_folder_is_never_lost(tutti):
    own, config = small_model(activation="sin").encode(), small_job(tutti)
    from_own = config | {"model": {"file": "out/model.tutti"}}
    tutti.write("out/model.tutti", own)
    for flags in ([], ["--overwrite"]):
        tutti.attempt(config, *flags).assert_error("model.tutti")
    for flags in ([], ["--overwrite"]):
        tutti.train(from_own, *flags)
    tutti.attempt(config, "--overwrite").assert_error("model.tutti")
    assert (tutti.folder / "out/model.tutti").read_bytes() == own

    # Tutti's own copy may go, but not what the user has put in its place.
    shutil.rmtree(tutti.folder / "out")
    tutti.train(small_job(tutti, small_model(activation="cos")))
    tutti.train(small_job(tutti), "--overwrite")
    assert (tutti.folder / "out/model.tutti").read_bytes() == GOOD.encode()
    tutti.write("out/model.tutti", own)
    tutti.attempt(config, "--overwrite").assert_error("model.tutti")
    assert (tutti.folder / "out/model.tutti").read_bytes() == own


@pytest.mark.parametrize("table", ["parameter", "table"])
def test_ranks_without_a_sample_change_nothing(tutti, table):
    config = small_job(tutti, small_model(table=table), precision="fp64")
    config["data"]["validation"] = "train.h5"
    alone = tutti.train(config)
    shared = tutti.train(config | {"output": "shared"}, ranks=3)
    assert_close(shared.weights, alone.weights, 1e-12)
    assert shared.column("loss", "validation") == pytest.approx(alone.column("loss", "validation"), rel=1e-12)
    assert np.abs(alone.weights["table.weight"] - GOOD.tensors["table.weight"]).max() > 0.01


def test_ranks_without_a_sample_in_local_sgd_do_as_with_layers(tutti):
    """Replicas drift apart between averagings, so the reference is the same model as a list of layers."""
    fields, weight = small_data(), GOOD.tensors["head.weight"]
    del fields["ids"]
    y = node("matmul", field("x", [5]), view(state("0.weight", weight), [5, 3], [1, 5]), shape=[N, 3])
    loss = {"type": "cross_entropy", "target": "label"}
    config = file_job(tutti, model_file({"y": y}), fields, loss=loss, precision="fp64", sync={"every": 2})
    layers = {"model": [{"linear": {"units": 3, "bias": False, "from": "x"}}], "output": "layers"}
    expected = tutti.train(config | layers | {"init": tutti.write_weights({"0.weight": weight})}, ranks=3)
    assert_close(tutti.train(config, ranks=3).weights, expected.weights, 1e-12)


def test_an_interrupted_run_of_the_first_model_file_goes_on_as_it_did_then(tutti):
    """The stored files must never change. They hold batch norm, dropout, a sparse table, a tied weight and a mask."""
    shutil.copytree(ROOT / "tests/formats/model-file-1", tutti.folder, symlinks=True, dirs_exist_ok=True)
    shutil.copy(tutti.folder / "out/model.tutti", tutti.folder / "net.tutti")
    expected = tutti.folder / "expected"
    losses = [json.loads(line)["loss"] for line in (expected / "validations.jsonl").read_text().splitlines()]
    assert evaluate(tutti, "out", "--checkpoint=best")["loss"] == pytest.approx(losses[0], rel=1e-9)
    found = {"interrupted": predictions(tutti, data="valid.h5")["logits"]}
    run = Run(tutti("train", "job.yaml").assert_done(), tutti.folder / "out")
    assert "resuming" in run.result.text
    found["finished"] = predictions(tutti, data="valid.h5")["logits"]
    assert_close(run.weights, Run(None, expected).weights, 1e-11)
    assert run.column("loss", "validation") == pytest.approx(losses, rel=1e-9)
    stored = json.loads((expected / "predictions.json").read_text())
    assert_close(found, {stage: np.array(values) for stage, values in stored.items()}, 1e-11)


def test_weights_are_exported_from_the_folder_or_a_checkpoint(tutti):
    run = tutti.train(small_job(tutti))
    for flags in ([], ["--checkpoint=latest", "--overwrite"]):
        tutti("export", "out", "--weights=copy.safetensors", *flags).assert_done()
        assert (tutti.folder / "copy.safetensors").read_bytes() == (run.output / "model.safetensors").read_bytes()
    tutti("export", "out", "--weights=copy.safetensors").assert_error("copy.safetensors", "--overwrite")
    tutti("export", "out", "--weights=out/model.tutti", "--overwrite").assert_error("the run's own files")


def test_every_precision_trains(tutti):
    config = small_job(tutti, train={"epochs": 6})
    exact = tutti.train(config | {"precision": "fp64"}).weights
    assert np.abs(exact["head.weight"] - GOOD.tensors["head.weight"]).max() > 0.1
    for precision, tolerance in (("fp32", 1e-5), ("bf16", 2e-2), ("fp16", 2e-2)):
        found = tutti.train(config | {"precision": precision, "output": precision}).weights
        assert_close(found, exact, tolerance)

"""`tutti predict` writes what the trained model gives, in input order, or nothing."""

import re
import shutil

import h5py
import numpy as np
import pytest

import reference
import test_layouts as layouts
import weights
from harness import PROGRAM, Tutti, stand_in
from jobs import CLASSES, FEATURES, IMAGE, classified, job
from trained import evaluate, predict, softmax, train_identity

NORMED = [{"linear": {"units": 7}}, "batch_norm", "tanh", "batch_norm", {"linear": {"units": CLASSES}}]
BRANCH = [{"conv2d": {"channels": 4, "kernel": 3, "padding": 1, "groups": 2, "bias": False}}, "batch_norm"]
MODELS = {
    "images": [
        {"conv2d": {"channels": 4, "kernel": 3}},
        "batch_norm",
        "batch_norm",
        "relu",
        {"residual": {"layers": BRANCH}},
        "relu",
        {"conv_transpose2d": {"channels": 6, "kernel": 2, "stride": 2, "groups": 2}},
        "batch_norm",
        {"max_pool2d": {"kernel": 2}},
        {"conv_transpose2d": {"channels": 2, "kernel": 1, "bias": False}},
        "batch_norm",
        "flatten",
        "dropout",
        {"linear": {"units": CLASSES, "bias": False}},
        "batch_norm",
    ],
    "sequences": [
        {"embedding": {"rows": 9, "width": 6, "padding_id": 0, "mask": True}},
        {"linear": {"units": 6}},
        {"lstm": {"units": 5}},
        "mean_over_time",
        {"linear": {"units": CLASSES}},
    ],
    "one id": [{"embedding": {"rows": 9, "width": 4, "sparse": True}}, {"linear": {"units": CLASSES}}],
    "one number": [{"linear": {"units": CLASSES}}],
}


def train_model(tutti, name, **sections):
    random = np.random.default_rng(0)
    shape = {"images": IMAGE, "sequences": (6,)}.get(name, ())
    labels = random.integers(CLASSES, size=24)
    tutti.write_data(random.integers(9, size=(24, *shape)).astype("u1"), labels)
    source = {"dataset": "features"} | ({"mean": [1, 4, 6], "std": 3} if name == "images" else {})
    return tutti.train(job({"validation": "train.h5", "input": source}, model=MODELS[name], **sections)), labels


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_moved_run_predicts_without_labels_on_any_rank_count(tutti):
    features, labels = classified(40)
    tutti.write_data(features * 50 + 9, labels)
    config = job({"input": {"dataset": "features", "mean": "auto", "std": "auto"}}, model=NORMED, precision="fp64")
    run = tutti.train(config)
    source, tensors = run.run_file["data"]["input"], run.weights
    (tutti.folder / "train.h5").unlink()
    shutil.move(run.output, tutti.folder / "elsewhere" / "moved")
    elsewhere = Tutti(tutti.folder / "elsewhere")
    for rows, ranks, flags in ((301, 1, ()), (301, 3, ("--set", "data.batch_size=12")), (2, 3, ())):
        new = classified(rows, seed=1)[0] * 40
        for name, part in (("new-9.h5", new[: rows // 2]), ("new-10.h5", new[rows // 2 :])):
            with h5py.File(elsewhere.folder / name, "w") as file:
                file.create_dataset("other", data=part, compression="gzip", chunks=(min(7, len(part)), FEATURES))
        flags = (*flags, "--set", "data.input.dataset=other", "--set", "data.memory=6KiB")
        found = predict(elsewhere, "moved", *flags, data=["new-*.h5"], ranks=ranks)
        expected, _ = reference.forward(config, tensors, (new - source["mean"]) / source["std"], training=False)
        np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("name", MODELS)
def test_predictions_give_the_loss_that_validation_saw(tutti, name):
    run, labels = train_model(tutti, name)
    logits = predict(tutti, run.output, "--set", "data.batch_size=7")
    assert (logits.dtype, logits.shape) == (np.float32, (24, CLASSES))
    loss = -np.log(softmax(logits)[np.arange(24), labels]).mean()
    assert loss == pytest.approx(run.events("validation")[-1]["loss"], rel=1e-5)
    np.testing.assert_allclose(predict(tutti, run.output, "--set", "precision=bf16"), logits, atol=0.1)


@pytest.mark.parametrize(("name", "ranks"), [("images", 1), ("sequences", 2)])
def test_the_module_on_the_host_predicts_as_the_cpu_does(tutti, name, ranks):
    launch = {"env": stand_in(ranks), "ranks": ranks}
    run, _ = train_model(tutti, name)
    flags = ("--set", "device=cuda", "--set", "data.batch_size=10")
    np.testing.assert_allclose(predict(tutti, run.output, *flags, **launch), predict(tutti, run.output), atol=1e-5)
    loss = evaluate(tutti, run.output, *flags, **launch)["loss"]
    assert loss == pytest.approx(run.events("validation")[-1]["loss"], rel=1e-5)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    tutti = Tutti(tmp_path_factory.mktemp("clean"))
    layouts.write(tutti.folder / "train.h5", x=layouts.X, y=layouts.Y)
    return predict(tutti, tutti.train(layouts.configured()).output)


@pytest.mark.parametrize("name", layouts.LAYOUTS)
def test_every_layout_in_input_order(tutti, clean, name):
    config = layouts.LAYOUTS[name](tutti.folder)
    files = config["data"]["train"]
    files = files["input"] if isinstance(files, dict) else files
    ranks = 2 if name in ("matlab", "files", "virtual-rows") else 1
    data = [files] if isinstance(files, str) else files
    found = predict(tutti, tutti.train(config).output, "--set", "data.memory=400B", data=data, ranks=ranks)
    np.testing.assert_allclose(found, clean, atol=1e-4)


def test_probabilities_of_pixels_after_training_on_crops(tutti):
    images = classified(5, (3, 6, 7))[0]
    augment = {"crop": {"size": [4, 3], "padding": 1}, "flip": "horizontal", "cutout": 2}
    target = {"dataset": "labels", "classes": ["sea", "land", "ice"]}
    run = train_identity(tutti, images, images.argmax(1), {"augment": augment, "target": target})
    found = predict(tutti, run.output, "--probabilities")
    np.testing.assert_allclose(found, softmax(images, 1), atol=1e-6)
    with h5py.File(tutti.folder / "predicted.h5") as file:
        assert (file.attrs["outputs"], list(file["classes"].asstr())) == ("probabilities", target["classes"])


def test_probabilities_of_labels(tutti):
    logits = classified(9)[0] * 60
    run = train_identity(tutti, logits, 1.0 * (logits > 0), loss="binary_cross_entropy")
    np.testing.assert_allclose(predict(tutti, run.output, "--probabilities"), 1 / (1 + np.exp(-logits)), atol=1e-6)


def test_the_targets_normalisation_is_undone(tutti):
    outputs = classified(9, (6,))[0]
    target = {"dataset": "labels", "mean": [10, 20, 30], "std": [1, 2, 4], "channel_axis": -1}
    run = train_identity(tutti, outputs, outputs.reshape(9, 2, 3), {"target": target}, loss="mse")
    np.testing.assert_allclose(predict(tutti, run.output), outputs * [1, 2, 4, 1, 2, 4] + [10, 20, 30] * 2, rtol=1e-6)
    tutti("predict", run.output, "--data", "train.h5", "--out", "p.h5", "--probabilities").assert_error("mse")


def test_checkpoints_stand_in_for_the_final_weights(tutti):
    features, labels = classified(24)
    tutti.write_data(features, labels)
    tutti.write_data(features, (labels + 1) % CLASSES, "contrary.h5")
    model = [{"linear": {"units": 7, "name": "a/b"}}, *NORMED[1:]]
    run = tutti.train(job({"validation": "contrary.h5"}, model=model, train={"epochs": 9}, checkpoint={"every": 3}))
    losses = {event["iteration"]: event["loss"] for event in run.events("validation")}
    best = min(losses, key=losses.get)
    assert best < 24

    def assert_iteration(iteration, *flags):
        figures = evaluate(tutti, run.output, *flags)
        assert (figures["iteration"], figures["loss"]) == (iteration, pytest.approx(losses[iteration], rel=1e-5))

    assert_iteration(best, "--checkpoint", "best")
    assert_iteration(27, "--checkpoint", "latest")
    newest, before = (run.output / "checkpoints" / f"iteration-{iteration:09}.h5" for iteration in (27, 24))
    assert_iteration(24, "--checkpoint", before)
    for name in ("model.safetensors", "run.yaml"):
        (run.output / name).unlink()
        assert_iteration(27)
    newest.write_bytes(newest.read_bytes()[:999])
    assert_iteration(24)
    tutti("evaluate", run.output, "--checkpoint", newest).assert_error(newest.name, "damaged")


def test_a_run_file_without_shapes_takes_them_from_a_flag(tutti):
    tutti.write_data(*classified())
    run = tutti.train(job())
    expected, text = predict(tutti, run.output), (run.output / "run.yaml").read_text("utf-8")
    assert run.run_file["data"]["sample_shapes"] == {"input": [FEATURES], "target": [1]}
    (run.output / "run.yaml").write_text("".join(line for line in text.splitlines(True) if "sample_shapes" not in line))
    (tutti.folder / "train.h5").rename(tutti.folder / "new.h5")
    tutti("evaluate", run.output, "--data", "new.h5").assert_error("data.sample_shapes.input")
    found = predict(tutti, run.output, "--set", f"data.sample_shapes.input=[{FEATURES}]", data=["new.h5"])
    np.testing.assert_array_equal(found, expected)


def test_only_the_first_rank_needs_the_run_and_the_output(tutti):
    tutti.write_data(*classified())
    tutti.train(job(output="out"))
    tutti.write("node/train.h5", (tutti.folder / "train.h5").read_bytes())
    words = [str(PROGRAM), "predict", "out", "--data", "train.h5", "--out", "results/p.h5"]
    second = ["-n", "1", "--wdir", str(tutti.folder / "node"), *words]
    with tutti.start(["mpirun", "--oversubscribe", "-n", "1", *words, ":", *second]) as process:
        tutti.finish(process).assert_done()
    assert [path.name for path in (tutti.folder / "node").iterdir()] == ["train.h5"]
    with h5py.File(tutti.folder / "results" / "p.h5") as file:
        np.testing.assert_allclose(file["predictions"], predict(tutti, "out"), atol=1e-6)


def test_bad_input_changes_no_file(tutti):
    features, labels = classified(400)
    tutti.write_data(features, labels)
    tensors = tutti.train(job(output="out", checkpoint=False)).weights
    tutti.write_data(features[:, :4], labels, "narrow.h5")
    features[391, 2] = np.nan
    tutti.write_data(features, labels, "holed.h5")
    tutti.write("precious.h5", "precious")
    (tutti.folder / "link.h5").symlink_to("train.h5")
    broken = {
        "cut": weights.encode(tensors)[:-9],
        "nan": weights.encode(tensors | {"0.bias": np.full(7, np.nan)}),
        "other": weights.encode(tensors | {"0.bias": np.zeros(8)}),
    }
    for name, content in broken.items():
        shutil.copytree(tutti.folder / "out", tutti.folder / name)
        tutti.write(f"{name}/model.safetensors", content)
    tutti.write("unstarted/run.yaml", (tutti.folder / "out" / "run.yaml").read_bytes())
    before = files_in(tutti.folder)

    def refused(*flags, run="out", data="train.h5", out="precious.h5", ranks=1):
        return tutti("predict", run, "--data", data, "--out", out, "--overwrite", *flags, ranks=ranks)

    refused(data="narrow.h5").assert_error("narrow.h5", "[4]", "[5]")
    refused(data="absent.h5").assert_error("absent.h5")
    refused(data="holed.h5").assert_error("holed.h5", "row 391")
    refused("--set", "data.memory=1KiB", "--set", "data.batch_size=8", data="holed.h5", ranks=2).assert_error("row 391")
    refused("--set", "data.input.mean=auto").assert_error("auto")
    refused("--checkpoint", "best").assert_error("no checkpoint")
    for run in ("absent", "train.h5", "out/metrics"):
        refused(run=run).assert_error(run, "output folder")
    refused(run="unstarted").assert_error("no weights")
    for run in broken:
        refused(run=run, ranks=2 if run == "cut" else 1).assert_error(f"{run}/model.safetensors")
    for out in ("train.h5", "link.h5", "out/../train.h5", "out/model.safetensors"):
        refused(out=out).assert_error(out, "inputs")
    refused(out="out").assert_error("folder")
    tutti("predict", "out", "--data", "train.h5", "--out", "precious.h5").assert_error("--overwrite")
    assert files_in(tutti.folder) == before


def test_outputs_that_overflow_are_pointed_out(tutti):
    features, labels = classified(9, (CLASSES,))
    run = train_identity(tutti, features, labels)
    (run.output / "model.safetensors").write_bytes(weights.encode({"0.weight": 1e30 * np.eye(CLASSES)}))
    features[[4, 7]] = 1e20
    tutti.write_data(features, labels)
    result = tutti("predict", run.output, "--data", "train.h5", "--out", "p.h5").assert_done()
    assert "infinity in 2 of their rows, first in row 4" in result.stderr
    tutti("evaluate", run.output, "--data", "train.h5").assert_error("infinity")


def test_only_the_writer_receives_predictions(tutti):
    tutti.write_data(*classified(6000))
    run = tutti.train(job(model=[{"linear": {"units": 300}}], train={"iterations": 1}))
    counting = {"pml": "ob1,monitoring", "pml_monitoring_enable": "1", "pml_monitoring_enable_output": "3"}
    counting |= {"pml_monitoring_filename": "sent", "mpi_yield_when_idle": "1"}
    found = predict(tutti, run.output, ranks=3, env={f"OMPI_MCA_{name}": value for name, value in counting.items()})
    received = [0, 0, 0]
    for path in tutti.folder.glob("sent.*.prof"):
        for receiver, size in re.findall(r"^E\t\d+\t(\d+)\t(\d+) bytes", path.read_text(), re.MULTILINE):
            received[int(receiver)] += int(size)
    assert received[0] == pytest.approx(found.nbytes * 2 / 3, rel=0.02)
    assert max(received[1:]) < found.nbytes / 50

"""The library's predictor, called from many threads by tests/library/predicting_host.cpp."""

import os

import h5py
import numpy as np
import pytest

from harness import mentions, stand_in
from hosts import built, run_program, run_sanitized
from jobs import CLASSES, CONVNET, IMAGE, classified, job
from model_files import N, field, full, model_file, node, state, total
from test_model_file import file_job
from trained import predict

ROWS = 40


def predictor(tutti, *words, env=None):
    if os.environ.get("TUTTI_TEST_RACES"):
        # ThreadSanitizer cannot see OpenMP's barriers, so each replica gets one thread.
        result = run_sanitized(tutti, built("tutti_predictor_races"), *words, "threads=1", "device=cpu")
        assert "ThreadSanitizer" not in result.stderr, result.stderr
        return result
    return run_program(tutti, built("tutti_predicting_host"), *words, env=env)


def images():
    features, labels = classified(ROWS, IMAGE)
    field = {"dataset": "features", "mean": [1, -2, 3], "std": "auto"}
    config = job({"input": field}, model=[CONVNET[0], "batch_norm", *CONVNET[1:]])
    return config, features, np.array([b"ant", b"bee", b"cat"])[labels]


def measurements():
    features, _ = classified(ROWS, (6, 4))
    features[1, 2, 3] = features[2, 1, 0] = np.nan
    source = {"dataset": "features", "fill": "mean", "channel_axis": -1}
    data = {"input": source, "target": {"dataset": "labels", "mean": "auto", "std": "auto"}}
    model = [{"lstm": {"units": 5}}, "last_step", {"linear": {"units": 2}}]
    return job(data, model=model, loss="mse", precision="fp64"), features, 100 + 10 * features[:, 0, :2]


def tokens():
    ids = np.random.default_rng(0).integers(11, size=(ROWS, 6))
    model = [{"embedding": {"rows": 11, "width": 8}}, {"attention": {"heads": 2}}, {"linear": {"units": CLASSES}}]
    return job(model=model), ids, ids % CLASSES


def train(tutti, workload):
    """Gives what `tutti predict` makes of the samples. The run then moves to `run`, and its data goes."""
    config, features, labels = workload()
    tutti.write_data(features, labels)
    tutti.write("samples.bin", features.astype(np.float64).tobytes())
    output = tutti.train(config).output
    tutti("predict", output, "--data", "train.h5", "--out", "expected.h5").assert_done()
    output.rename(tutti.folder / "run")
    (tutti.folder / "train.h5").unlink()
    with h5py.File(tutti.folder / "expected.h5") as file:
        return file["predictions"][:]


def assert_predicted(tutti, expected):
    tolerance = 1e-10 if expected.dtype == np.float64 else 1e-4
    found = np.fromfile(tutti.folder / "predictions.bin").reshape(expected.shape)
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    ("workload", "options", "bad_value", "facts"),
    [
        (images, "replicas=3 threads=1", "nan", ["sample 2", "value 188", "not a finite number"]),
        (images, "max_batch=0 checkpoint=latest", "1e300", ["sample 2", "too large"]),
        (measurements, "replicas=2", "inf", ["sample 2", "not a finite number"]),
        (measurements, "threads=1", "nan", ["accepted"]),
        (tokens, "replicas=2 threads=1", "11", ["sample 2", "id 11", "0 to 10"]),
        (tokens, "threads=1", "0.5", ["sample 2", "id 0.5"]),
    ],
)
def test_each_caller_gets_what_tutti_predict_gives_or_its_own_error(tutti, workload, options, bad_value, facts):
    expected = train(tutti, workload)
    lines = predictor(tutti, "run", bad_value, *options.split()).assert_done().stdout.splitlines()
    assert_predicted(tutti, expected)

    def said(key):
        return [line.removeprefix(f"{key}: ") for line in lines if line.startswith(f"{key}: ")]

    assert tuple(map(int, said("axis"))) == expected.shape[1:]
    assert said("class") == (["ant", "bee", "cat"] if workload is images else [])
    assert [fact for fact in facts if not mentions(*said("value"), fact)] == [], lines
    assert mentions(*said("size"), str(list(workload()[1].shape[1:])))


def test_batches_are_padded_for_a_captured_model_that_needs_several_samples(tutti):
    x = np.random.default_rng(0).normal(size=(7, 5))
    y = node("multiply", field("x", [5]), state("gain", np.full(5, 2, "f4")))
    model = model_file({"y": y}, (total(y), full(N)))
    model.description["graphs"]["predict"]["least_batch"] = 3
    tutti.train(file_job(tutti, model, {"x": x}, optimizer={"type": "sgd", "lr": 0}))
    tutti.write("samples.bin", x.tobytes())
    predictor(tutti, "out", "nan").assert_done()
    assert_predicted(tutti, 2 * x.astype("f4"))
    np.testing.assert_allclose(predict(tutti, "out", "--set", "data.batch_size=2"), 2 * x, rtol=1e-6)


def test_the_cuda_module_predicts_the_same(tutti):
    env = stand_in()
    expected = train(tutti, tokens)
    predictor(tutti, "run", "-1", "device=cuda", env=env).assert_done()
    assert_predicted(tutti, expected)


def test_a_predictor_that_cannot_be_made_says_why(tutti):
    train(tutti, tokens)
    predictor(tutti, "nowhere", 0).assert_error("nowhere")
    predictor(tutti, "run", 0, "replicas=0").assert_error("replicas", "1 to 1024")
    weights = tutti.folder / "run" / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-8])
    predictor(tutti, "run", 0).assert_error("model.safetensors")

"""The benchmark's synthetic data and its refusals, which need no PyTorch."""

import math
import subprocess
import sys

import h5py
import numpy as np
import pytest

from harness import PROGRAM, ROOT
from jobs import job

BENCH = ROOT / "tests" / "bench"
TABLE = {"rows": 1000, "width": 4, "sparse": True}
HEAD = ["mean_over_time", {"linear": {"units": 2}}]


@pytest.fixture
def synthesise(monkeypatch):
    monkeypatch.syspath_prepend(BENCH)
    monkeypatch.setenv("TUTTI", str(PROGRAM))
    import synthetic
    import workload

    def on_synthetic_data(name, folder):
        config = workload.load_workload(ROOT / "configs" / f"{name}.yaml", 1)
        config["data"]["batch_size"] = 8
        table = workload.table_of(config)
        table["rows"] = min(table["rows"], 50_000)
        return synthetic.substitute(config, folder, max_batches=1)

    return on_synthetic_data


@pytest.mark.parametrize(
    ("name", "classes"),
    [("embedding", 2), ("wide-table", 2), ("text-classifier", 2), ("byte-lstm", 256), ("gpt-small", 256)],
)
def test_shipped_run_files_learn_a_synthetic_batch(tutti, synthesise, name, classes):
    config = synthesise(name, tutti.folder)
    config |= {"checkpoint": False, "train": {"iterations": 8}}
    scores = tutti.train(config, env={"OMP_NUM_THREADS": "1"}).column("score")
    assert scores[0] == pytest.approx(math.log(classes), rel=0.3)
    assert scores[-1] < scores[0]


def test_synthetic_ids_repeat_span_the_table_and_end_in_padding(tutti, synthesise):
    with h5py.File(synthesise("text-classifier", tutti.folder)["data"]["train"]) as file:
        ids = file["images"][:]
    real = ids[ids != 0]
    assert ids[:, :128].all()
    assert (np.diff((ids != 0).astype(int)) <= 0).all()
    assert len(real) < ids.size
    assert 45_000 < real.max() < 50_000
    assert np.bincount(real).max() > len(real) / 30


@pytest.mark.parametrize(
    ("model", "fact"),
    [
        ([{"embedding": TABLE}, "mask_padding", *HEAD], "'mask_padding'"),
        ([{"embedding": TABLE | {"padding_id": 0, "mask": True}}, {"lstm": {"units": 2}}, *HEAD], "'mask'"),
        ([{"sequential": {"layers": [{"embedding": TABLE}]}}, *HEAD], "'embedding'"),
        ([{"embedding": TABLE}, *HEAD], "data.input.shape"),
    ],
)
def test_what_the_benchmark_does_not_model_is_refused_by_name(tutti, model, fact):
    tutti.write_job(job(model=model))
    command = [sys.executable, BENCH / "table_size.py", "job.yaml", "--cores=1"]
    result = subprocess.run(command, cwd=tutti.folder, capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert fact in result.stderr

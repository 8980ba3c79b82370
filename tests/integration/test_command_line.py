"""Help, version, devices, --set and bad flags."""

import re

import pytest

from jobs import classified, job


@pytest.fixture(autouse=True)
def files(tutti):
    tutti.write_data(*classified())
    tutti.write_job(job())


def settings(*changes):
    return [word for change in changes for word in ("--set", change)]


@pytest.mark.parametrize(
    ("words", "listed"),
    [
        ("", "train summary devices import inspect --version"),
        ("train", "--set --overwrite"),
        ("summary", "--set --ranks"),
        ("import idx", "--images --labels --out --overwrite"),
        ("import", "csv numpy images text documents idx"),
        ("import csv", "--label --target --like --separator --out --overwrite"),
    ],
)
def test_help(tutti, words, listed):
    text = tutti(*words.split(), "--help").assert_done().stdout
    assert [word for word in listed.split() if word not in text] == []


def test_the_version_is_the_one_that_runs_record(tutti):
    version = tutti.train(job()).event("start")["version"]
    assert re.match(r"\d+\.\d+", version)
    assert version in tutti("--version").assert_done().stdout


def test_devices_lists_back_ends_and_libraries(tutti):
    text = tutti("devices").assert_done().stdout.lower()
    assert [word for word in ("cpu", "cuda", "core", "blis", "onednn", "mpi") if word not in text] == []


def test_set_changes_adds_and_removes_keys(tutti):
    changes = settings(
        "optimizer.lr=0.5",
        "optimizer.lr=2.5e-2",
        "optimizer.no_decay=[biases, norms]",
        "model.0.linear.units=11",
        "model.1=relu",
        "sync.every=2",
        "schedule={type: cosine, warmup: 1}",
        "data.validation=null",
        "seed=null",
    )
    run = tutti.train(job({"validation": "absent.h5"}, seed=5), *changes)
    written = run.run_file
    assert (written["optimizer"]["lr"], written["optimizer"]["no_decay"]) == (0.025, ["biases", "norms"])
    assert (written["sync"]["every"], written["schedule"]["type"], written["seed"]) == (2, "cosine", 0)
    assert "relu" in written["model"][1]
    assert run.weights["0.bias"].shape == (11,)
    assert run.events("validation") == []


@pytest.mark.parametrize(
    ("config", "change", "samples"),
    [
        (job(), "train.iterations=4", [8, 8, 4, 8]),
        (job(train={"iterations": 9}), "train.epochs=1", [8, 8, 4]),
        (job(), "data.batch_size_per_rank=15", [15, 5, 15, 5]),
        (job({"batch_size": None, "batch_size_per_rank": 3}), "data.batch_size=20", [20, 20]),
    ],
)
def test_set_replaces_the_rival_key(tutti, config, change, samples):
    assert tutti.train(config, "--set", change).column("samples") == samples


def test_set_may_come_before_the_run_file_and_hold_an_equals_sign(tutti):
    tutti("train", "--set", "output=runs/lr=0.1", "job.yaml").assert_done()
    assert (tutti.folder / "runs" / "lr=0.1" / "model.safetensors").exists()


@pytest.mark.parametrize(
    ("words", "facts"),
    [
        ("trian job.yaml", []),
        ("train", []),
        ("train absent.yaml", ["absent.yaml"]),
        ("train .", []),
        ("train job.yaml extra.yaml", ["extra.yaml"]),
        ("train job.yaml --overwrit", ["--overwrit"]),
        ("train job.yaml --set", ["--set"]),
        ("train job.yaml --set seed", ["--set", "seed"]),
        ("train job.yaml --set =1", ["--set"]),
        ("train job.yaml --set seed=[1", ["--set", "seed"]),
        ("train job.yaml --set optimizer.momentun=0.9", ["--set", "momentun", "momentum"]),
        ("train job.yaml --set optimizer.lr=fast", ["--set", "lr", "fast"]),
        ("train job.yaml --set optimizer.lr.x=1", ["--set", "lr"]),
        ("train job.yaml --set model.9.linear.units=1", ["--set", "model", "9"]),
        ("train job.yaml --set model.first=relu", ["--set", "first"]),
        ("summary job.yaml --ranks 0", ["--ranks"]),
        ("summary job.yaml --ranks two", ["--ranks"]),
        ("import idx --out new.h5", ["--images"]),
        ("import", ["csv", "idx"]),
        ("import csv a.csv --out new.h5 --label a --target b", ["--label", "--target", "import csv --help"]),
        ("import images a --out new.h5 --size 3x", ["--size"]),
        ("import text job.yaml --out job.yaml --overwrite", ["job.yaml", "inputs"]),
        ("inspect", []),
    ],
)
def test_bad_flags(tutti, words, facts):
    tutti(*words.split()).assert_error(*facts)


def test_a_bad_flag_is_reported_once_by_two_ranks(tutti):
    tutti("train", "job.yaml", "--fast", ranks=2).assert_error("--fast")

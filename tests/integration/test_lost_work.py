"""A file system that fails, a terminal that goes away and a copied folder cost no checkpoint."""

import os
import shutil
import signal
import subprocess
import time

import h5py
import numpy as np
import pytest

from faults import training, wait_for
from harness import PROGRAM, ROOT, Run, command
from jobs import classified, job
from test_checkpoints import contents, go_back_to, saved
from trained import evaluate
from weights import assert_same_bits

ALWAYS = 10**6
NEWEST = "iteration-000000009.h5"
PARTIAL = "iteration-*.partial"
ENDLESS = {"train": {"iterations": 10**9}, "log": {"every": 1}, "output": "out"}


@pytest.fixture(autouse=True)
def data(tutti):
    tutti.write_data(*classified())


def killed_job(tutti, keep=9):
    """With checkpoints up to iteration 9 of 12. Also gives the weights that it would have reached."""
    config = job(train={"iterations": 12}, checkpoint={"every": 3, "keep": 9}, output="out")
    weights = tutti.train(config).weights
    go_back_to(tutti, 9)
    return config | {"checkpoint": {"every": 3, "keep": keep}}, weights


@pytest.mark.parametrize(("call", "path"), [("list", "checkpoints"), ("read", NEWEST)])
def test_a_passing_error_is_retried(tutti, failing, call, path):
    config, weights = killed_job(tutti)
    for skip in (0, 1, 3, 7, 12, 20):
        run = tutti.train(config, env=failing(call, path, skip))
        (tutti.folder / "fired").unlink()
        assert (run.events("start")[-1]["resumed_from"], saved(tutti), run.result.stderr) == (9, [3, 6, 9, 12], "")
        assert_same_bits(run.weights, weights)
        go_back_to(tutti, 9)


@pytest.mark.parametrize(("call", "path"), [("list", "checkpoints"), ("list", "metrics"), ("read", NEWEST)])
def test_a_lasting_error_ends_the_job_and_changes_nothing(tutti, failing, call, path):
    config, _ = killed_job(tutti)
    before = contents(tutti)
    tutti.attempt(config, env=failing(call, path, count=ALWAYS)).assert_error(path, "Input/output error", status=1)
    assert contents(tutti) == before


@pytest.mark.parametrize(
    ("call", "path", "skip"),
    [("close", PARTIAL, 0), ("close", PARTIAL, 1), ("sync", PARTIAL, 0), ("sync", "checkpoints", 0)],
)
def test_older_checkpoints_stay_until_the_new_one_is_safe(tutti, failing, call, path, skip):
    config, weights = killed_job(tutti, keep=1)
    result = tutti.attempt(config, env=failing(call, path, skip))
    result.assert_error("iteration-000000012.h5", "Input/output error", status=1)
    assert saved(tutti)[:3] == [3, 6, 9]
    assert_same_bits(tutti.train(config).weights, weights)


def assert_stopped_with_a_checkpoint(tutti):
    end = Run(None, tutti.folder / "out").event("end")
    assert (end["status"], saved(tutti)[-1]) == ("interrupted", end["iteration"])


def test_a_hangup_ends_with_a_checkpoint(tutti):
    with training(tutti, job(**ENDLESS), 1) as process:
        process.send_signal(signal.SIGHUP)
        assert tutti.finish(process).status == 75
    assert_stopped_with_a_checkpoint(tutti)


def test_under_nohup_a_hangup_changes_nothing(tutti):
    tutti.write_job(job(**ENDLESS))
    log = tutti.folder / "log.txt"
    with log.open("wb") as output, tutti.start(["nohup", *command("train", "job.yaml")], stdout=output) as process:
        assert wait_for(lambda: log.stat().st_size > 0, process)
        process.send_signal(signal.SIGHUP)
        time.sleep(0.3)
        process.send_signal(signal.SIGUSR1)
        assert tutti.finish(process).status == 75
    assert "stopped by signal USR1" in log.read_text()


@pytest.mark.parametrize("launcher", [[PROGRAM], [ROOT / "launch" / "tutti-mpirun", "--ranks-per-node=1"]], ids=len)
def test_a_closed_output_ends_with_a_checkpoint(tutti, launcher):
    tutti.write_job(job(**ENDLESS))
    words = [*map(str, launcher), "train", "job.yaml"]
    with tutti.start(words, {"TUTTI": str(PROGRAM)}, stderr=subprocess.STDOUT) as process:
        assert any(b"; iteration 2;" in line for line in process.stdout)
        process.stdout.close()
        assert process.wait() == 75
    assert_stopped_with_a_checkpoint(tutti)


def test_a_job_without_standard_streams_prints_into_none_of_its_files(tutti):
    run = tutti.train(job(output="out"), wrapper=["bash", "-c", 'exec "$@" <&- >&- 2>&-', "bash"])
    assert run.column("iteration") == list(range(1, 7))
    assert not any(b"samples/sec:" in content for content in contents(tutti).values())


def test_a_copy_without_links_keeps_no_stale_best_checkpoint(tutti):
    tutti.write_data(*classified(), name="valid.h5")
    config = job({"validation": "valid.h5"}, output="out")
    shutil.copytree(tutti.train(config | {"output": "first"}).output, tutti.folder / "out")
    for flags, best in ((["--set=train.epochs=4"], 12), (["--overwrite", "--set=train.epochs=1"], 3)):
        link = tutti.folder / "out" / "best-checkpoint.h5"
        content = link.read_bytes()
        link.unlink()
        link.write_bytes(content)
        tutti.train(config, *flags)
        with h5py.File(link) as file:
            assert file.attrs["iteration"] == best


def test_a_slurm_job_overwrites_exactly_once(tutti):
    tutti.train(job(output="out", seed=5))
    config = job(train={"iterations": 99, "time_limit": "0.001s"})

    def start(number, restarts):
        env = {"SLURM_JOB_ID": number, "SLURM_RESTART_COUNT": restarts}
        assert tutti.attempt(config, "--overwrite=true", env=env).status == 75
        return saved(tutti)[-1]

    # The first start of job 7 never got as far as Tutti.
    assert [start("7", "1"), start("7", "2"), start("7", "3"), start("8", "4"), start("9", None)] == [1, 2, 3, 1, 1]


def test_labels_that_are_not_utf8_can_be_resumed_and_scored(tutti):
    features, labels = classified()
    tutti.write_data(features, np.array([b"caf\xe9", b"caf\xe8", "größer".encode()])[labels])
    config = job(output="out")
    tutti.train(config)
    run = tutti.train(config, "--set=train.epochs=3")
    classes = evaluate(tutti, run.output, "--data", "train.h5")["classes"]
    assert {each["name"]: each["support"] for each in classes} == dict(
        zip(["café", "cafè", "größer"], np.bincount(labels), strict=True)
    )


def test_a_checkpoint_takes_time_in_proportion_to_its_tensors(tutti):
    def processor_seconds(layers):
        before = os.times()
        tutti.train(job(model=[{"linear": {"units": 3}}] * layers, train={"iterations": 1}, **sections))
        return sum(os.times()[2:4]) - sum(before[2:4])

    sections = {"optimizer": {"type": "adam"}}
    with_checkpoint = processor_seconds(2400)
    sections["checkpoint"] = False
    assert with_checkpoint - processor_seconds(2400) < 8


@pytest.mark.parametrize("skip", [0, 3])
def test_shared_memory_that_another_job_takes_first_is_done_without(tutti, failing, skip):
    config = job(sync={"shared_memory": False}, precision="fp64")
    run = tutti.train(config | {"sync": {}}, ranks=2, env=failing("reserve", "tutti-*", skip, count=1000))
    assert run.result.stdout.count("average through plain MPI") == 1
    assert_same_bits(run.weights, tutti.train(config, ranks=2).weights)

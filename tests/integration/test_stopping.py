"""A stop that is asked for in a validation, or while the data is measured."""

import os
import signal
import time

import h5py
import pytest

from faults import history, rank_processes, training, wait_for
from harness import Run, command
from jobs import FEATURES, classified, job
from test_checkpoints import checkpoint, saved
from test_resuming import AT_ONCE
from weights import assert_same_bits


def write_endless(tutti, name, rows):
    """Takes no room, and minutes to go through."""
    with h5py.File(tutti.folder / name, "w") as file:
        file.create_dataset("features", (rows, FEATURES), "f4", chunks=(1 << 16, FEATURES), fillvalue=0.5)
        file.create_dataset("labels", (rows,), "i1", chunks=(1 << 16,), fillvalue=1)


def attributes(path):
    with h5py.File(path) as file:
        return {name: repr(value) for name, value in file.attrs.items()}


@pytest.mark.parametrize("long_set", ["validation", "extra_validation"])
def test_a_signal_to_one_rank_ends_a_long_validation(tutti, long_set):
    tutti.write_data(*classified())
    write_endless(tutti, "long.h5", 10**8)
    sets = {"validation": "long.h5"} if long_set == "validation" else {"extra_validation": {"far": "long.h5"}}
    config = job({"validation": "train.h5", "memory": "16MiB"} | sets, output="out", log={"every": 1})
    with training(tutti, config, 2) as process:
        assert wait_for(lambda: "iteration 3;" in (tutti.folder / "log.txt").read_text(), process)
        time.sleep(0.1)
        os.kill(rank_processes(process)[1], signal.SIGUSR1)
        result = tutti.finish(process)
    assert (result.status, saved(tutti)) == (75, [3]), result.text
    assert Run(result, tutti.folder / "out").events("validation") == []
    with h5py.File(checkpoint(tutti, 3)) as file:
        assert file.attrs["owed_validation"] == 3


@pytest.mark.parametrize(("ranks", "epochs", "ending"), [(1, 9, "stopped_early"), (2, 1, "complete")])
def test_a_run_that_is_stopped_before_each_validation_decides_as_the_unbroken_one(tutti, ranks, epochs, ending):
    """Each job gets through one period or one validation."""
    tutti.write_data(*classified(16))
    tutti.write_data(*classified(9, seed=2), name="valid.h5")
    config = job(
        {"validation": "valid.h5", "extra_validation": {"again": "valid.h5"}},
        optimizer={"type": "adam", "lr": 0.05},
        schedule={"type": "plateau", "patience": 0},
        sync={"every": 2},
        train={"epochs": epochs, "early_stopping": {"patience": 2, "min_delta": 0.05}},
    )
    unbroken = tutti.train(config, ranks=ranks)
    assert unbroken.event("end")["status"] == ending
    results = [tutti.attempt(config, AT_ONCE, ranks=ranks) for _ in range(2 * len(unbroken.events("validation")) - 1)]
    results.append(tutti.attempt(config | {"profile": {}}, AT_ONCE, ranks=ranks))
    assert [result.status for result in results] == [75] * (len(results) - 1) + [0]
    assert not [result.text for result in results if "nan" in result.text or result.stderr.count("tutti:")]
    run = Run(results[-1], tutti.folder / "out")
    assert_same_bits(run.weights, unbroken.weights)
    assert history(run, ranks) == history(unbroken, ranks)
    assert run.events("validation") == unbroken.events("validation")
    for name in ("best-checkpoint.h5", f"checkpoints/{checkpoint(tutti, saved(tutti)[-1]).name}"):
        assert attributes(run.output / name) == attributes(unbroken.output / name)
    tutti("report", "out").assert_done()


def test_a_signal_ends_a_long_start(tutti):
    write_endless(tutti, "train.h5", 10**10)
    tutti.write_job(job({"input": {"dataset": "features", "mean": "auto"}}, output="out"))
    with tutti.start(command("train", "job.yaml")) as process:
        assert wait_for((tutti.folder / "out" / ".lock").exists, process)
        process.send_signal(signal.SIGUSR1)
        result = tutti.finish(process)
    assert (result.status, result.stderr) == (75, "")
    assert "stopped by signal USR1 before training" in result.stdout
    assert not (tutti.folder / "out").exists()


def test_a_job_that_died_just_after_its_last_checkpoint_gets_its_best_link(tutti):
    tutti.write_data(*classified())
    config = job({"validation": "train.h5"}, output="out")
    link = tutti.train(config).output / "best-checkpoint.h5"
    assert link.resolve() == checkpoint(tutti, 6).resolve()
    link.unlink()
    link.symlink_to(checkpoint(tutti, 3).relative_to(link.parent))
    assert "already finished" in tutti.attempt(config).assert_done().stdout
    assert link.resolve() == checkpoint(tutti, 6).resolve()

"""Signals, time limits, KILL, and two jobs in one folder."""

import fcntl
import os
import re
import select
import signal
import socket
import threading
import time

import pytest

from faults import SYNCS, campaign, history, long_job, rank_processes, training
from harness import PROGRAM, Run, command
from jobs import classified, job
from weights import assert_same_bits

CONSTANT = {"type": "constant", "warmup": 7}


def test_killed_jobs_end_with_the_unbroken_runs_bits(tutti):
    """tests/scale/random_kills.py is the full campaign."""
    kills = int(os.environ.get("TUTTI_KILLS", "6"))
    torn = campaign(tutti, kills, seed=0)
    print(f"{kills} kills, of which {torn} left a checkpoint half written")
    assert torn > 0 or kills < 20


@pytest.mark.parametrize(
    ("ranks", "victim", "number", "sync"),
    [(1, 0, signal.SIGINT, SYNCS[0]), (2, 1, signal.SIGUSR1, SYNCS[1]), (3, 2, signal.SIGTERM, SYNCS[0])],
    ids=str,
)
def test_a_signal_to_one_rank_stops_all_at_one_step(tutti, ranks, victim, number, sync):
    config = long_job(tutti, sync=sync, schedule=CONSTANT)
    with training(tutti, config, ranks) as process:
        time.sleep(0.05)
        os.kill(rank_processes(process)[victim], number)
        result = tutti.finish(process)
    assert result.status == 75, result.text
    stopped = Run(result, tutti.folder / "out")
    (iteration,) = {stopped.column("iteration", rank=rank)[-1] for rank in range(ranks)}
    assert iteration % sync["every"] == 0
    assert stopped.event("end")["status"] == "interrupted"
    assert re.search(
        f"stopped by signal {number.name[3:]} after iteration {iteration} ", (tutti.folder / "log.txt").read_text()
    )
    assert not (stopped.output / "model.safetensors").exists()

    config["train"] = {"iterations": iteration + 9}
    run = tutti.train(config, ranks=ranks)
    unbroken = tutti.train(config | {"output": "unbroken"}, ranks=ranks)
    assert_same_bits(run.weights, unbroken.weights)
    assert history(run, ranks) == history(unbroken, ranks)


def test_without_checkpoints_a_signal_ends_the_job_as_usual(tutti):
    with training(tutti, long_job(tutti, checkpoint=False), 1) as process:
        process.terminate()
        assert tutti.finish(process).status == -signal.SIGTERM


@pytest.mark.parametrize("limit", ["train.time_limit", "Slurm"])
def test_a_time_limit_stops_the_job_with_a_checkpoint(tutti, limit):
    flags = [] if limit == "Slurm" else ["--set=train.time_limit=0.5s"]
    env = {"SLURM_JOB_END_TIME": str(int(time.time()) + 9)} if limit == "Slurm" else None
    result = tutti.attempt(long_job(tutti), *flags, ranks=2, env=env)
    assert result.status == 75, result.text
    assert re.search(f"stopped by .*{limit}", result.stdout)
    last = Run(result, tutti.folder / "out").column("iteration")[-1]
    assert (tutti.folder / "out" / "checkpoints" / f"iteration-{last:09}.h5").exists()


@pytest.mark.parametrize("flags", [[], ["--overwrite"]], ids=str)
def test_a_second_job_is_kept_out_of_a_live_jobs_folder(tutti, flags):
    config = long_job(tutti, log={"metrics_every": 1000})
    with training(tutti, config, 1) as process:
        tutti.attempt(config, *flags).assert_error("another job", socket.gethostname(), str(process.pid))
        process.terminate()
        assert tutti.finish(process).status == 75


def test_a_signal_before_training_spares_the_run_that_would_be_overwritten(tutti):
    tutti.write_data(*classified())
    weights = tutti.train(job(output="out")).weights
    text = (tutti.folder / "job.yaml").read_bytes()
    os.mkfifo(tutti.folder / "slow.yaml")
    with tutti.start(command("train", "slow.yaml", "--overwrite", "--set=seed=1")) as process:
        with (tutti.folder / "slow.yaml").open("wb") as pipe:
            process.send_signal(signal.SIGINT)
            pipe.write(text)
        result = tutti.finish(process)
    result.assert_error("before training", status=1)
    assert_same_bits(Run(result, tutti.folder / "out").weights, weights)


def test_a_claim_from_another_host_holds_only_while_it_is_renewed(tutti):
    tutti.write_data(*classified())
    tutti.write("out/.lock", "node9, process 7; 0\n")
    done = threading.Event()

    def renew():
        with (tutti.folder / "out" / ".lock").open("r+b", buffering=0) as file:
            while not done.wait(0.2):
                os.pwrite(file.fileno(), f"node9, process 7; {time.time_ns()}\n".encode(), 0)

    holder = threading.Thread(target=renew)
    holder.start()
    try:
        tutti.attempt(job()).assert_error("another job", "node9")
    finally:
        done.set()
        holder.join()
    tutti.attempt(job()).assert_done()
    assert not (tutti.folder / "out" / ".lock").exists()


def slurm_start(number, restarts):
    return {"SLURM_JOB_ID": str(number), "SLURM_CLUSTER_NAME": "site", "SLURM_RESTART_COUNT": str(restarts)}


def test_only_a_restart_of_the_same_slurm_job_breaks_a_lock_that_its_host_left(tutti):
    tutti.write_data(*classified())
    tutti.write("out/.lock", "node9, process 7; 0; job 12 of site, restart 1\n")
    tutti.write_job(job(output="out"))
    words = command("train", "job.yaml")
    with (tutti.folder / "out/.lock").open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # as NFS holds it for a dead client
        with tutti.start(words, slurm_start(1, 2)) as other, tutti.start(words, slurm_start(12, 1)) as same:
            for refused in (other, same):
                tutti.finish(refused).assert_error("another job", "node9", "remove 'out/.lock'")
        tutti.attempt(job(), env=slurm_start(12, 2)).assert_done()


def test_a_start_that_outlived_its_slurm_job_ends_before_the_restart_writes(tutti):
    config = long_job(tutti, schedule=CONSTANT)
    with (
        training(tutti, config, 1, env=slurm_start(12, 0)) as orphan,
        tutti.start(command("train", "job.yaml"), slurm_start(12, 1)) as restart,
    ):
        tutti.finish(orphan).assert_error("lost the output folder", status=1)
        assert not select.select([restart.stdout], [], [], 0)[0]
        assert restart.poll() is None
        restart.kill()


@pytest.mark.parametrize("what", ["run file", "data"])
def test_ranks_that_differ_are_refused(tutti, what):
    x, y = classified()
    tutti.write_data(x, y)
    tutti.write_job(job(output="out"))
    tutti.write(
        "other/job.yaml", (tutti.folder / "job.yaml").read_text().replace("0.1", "0.2" if what == "run file" else "0.1")
    )
    tutti.write_data(x + (what == "data"), y, name="other/train.h5")
    first = ["mpirun", "--oversubscribe", "-n", "1", str(PROGRAM), "train", "job.yaml"]
    second = ["-n", "1", "--wdir", str(tutti.folder / "other"), str(PROGRAM), "train", "job.yaml"]
    with tutti.start([*first, ":", *second]) as process:
        tutti.finish(process).assert_error("rank 1", what, "rank 0")
    assert not (tutti.folder / "out").exists()

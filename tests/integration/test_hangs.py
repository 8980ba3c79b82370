"""A job that waits too long ends by itself and names the ranks at fault. One that is only slow or suspended goes on."""

import os
import re
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import PROGRAM, Tutti, command
from jobs import classified, job
from processes import is_gone, wait_until
from test_gpu import stand_in

STALLING_JOB = PROGRAM.parent / "tests" / "tutti_stalling_job"
TIMEOUT = 1
# A real job also starts up and writes files within its timeout.
TRAINING_TIMEOUT = 3
SILENT = "does not answer"
ALIVE = "is alive but has not arrived"
# Many ranks share few cores here.
YIELDING = {"OMPI_MCA_mpi_yield_when_idle": "1"}
OVER_TCP = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,tcp", "OMPI_MCA_btl_tcp_if_include": "lo"}

# A role of tests/mpi/stalling_job.cpp for each rank, and who must be named.
STALLS = {
    "arrive-late freeze-inside arrive": {1: (SILENT, "validating")},
    "freeze freeze arrive block": {
        0: (SILENT, "computing"),
        1: (SILENT, "computing"),
        3: (ALIVE, "waiting for a batch"),
    },
    "write-then-block arrive": {0: (ALIVE, "saving weights")},
}
SLOW = "write compute arrive"
DEADLOCK = "arrive wait-elsewhere"
UNASKED = "arrive freeze"
SETTINGS = {"freeze freeze arrive block": OVER_TCP, UNASKED: {"TUTTI_ROLL_CALL": "off"}}


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    """The result of each cast of roles. They mostly wait, so two run at once."""

    def play(roles):
        folder = folders[roles]
        words = ["mpirun", "-n", str(len(roles.split())), "--oversubscribe", "--bind-to", "none"]
        words += [str(STALLING_JOB), str(TIMEOUT), *roles.split()]
        # mpiruns that start together race to make their common folder.
        env = YIELDING | SETTINGS.get(roles, {}) | {"TMPDIR": str(folder)}
        with Tutti(folder).start(words, env) as process:
            return Tutti.finish(process)

    assert STALLING_JOB.is_file(), f"{STALLING_JOB} is missing: build the tests"
    folders = {roles: tmp_path_factory.mktemp("cast") for roles in (*STALLS, SLOW, DEADLOCK, UNASKED)}
    with ThreadPoolExecutor(2) as pool:
        return dict(zip(folders, pool.map(play, folders), strict=True))


def missing_ranks(result):
    """The state and the last phase of each rank that the one message names. All of them must be gone."""
    result.assert_error("sync.timeout", status=1)
    lines = re.findall(r"^  rank (\d+) on (\S+) \(pid (\d+)\) (.*); last phase: (.*)$", result.stderr, re.MULTILINE)
    assert {host for _, host, *_ in lines} <= {socket.gethostname()}
    wait_until(lambda: all(is_gone(pid) for _, _, pid, *_ in lines))
    return {int(rank): (state, phase) for rank, _, _, state, phase in lines}


@pytest.mark.parametrize("roles", STALLS)
def test_the_missing_ranks_are_named_with_their_phases(played, roles):
    expected = {rank: (state, f"{phase}, at iteration 7") for rank, (state, phase) in STALLS[roles].items()}
    assert missing_ranks(played[roles]) == expected


def test_ranks_that_make_progress_are_given_time(played):
    played[SLOW].assert_done()


def test_a_deadlock_blames_no_rank(played):
    assert missing_ranks(played[DEADLOCK]) == {}
    assert "all 2 ranks are waiting" in played[DEADLOCK].stderr


def test_the_job_also_ends_without_a_roll_call(played):
    played[UNASKED].assert_error("sync.timeout", "cannot ask", status=1)


def start_training(tutti, env=None):
    tutti.write_data(*classified(64))
    log = {"every": 10**6, "metrics_every": 10}
    tutti.write_job(job(train={"iterations": 10**9}, sync={"timeout": TRAINING_TIMEOUT}, log=log, output="out"))
    note_pid = ["sh", "-c", 'echo $$ >pid-$OMPI_COMM_WORLD_RANK; exec "$@"', "sh"]
    return tutti.start(command("train", "job.yaml", ranks=2, wrapper=note_pid), YIELDING | (env or {}))


def await_training(tutti):
    """Returns the ranks' process ids once more iterations have been logged."""
    metrics = tutti.folder / "out/metrics/rank-0.jsonl"
    wait_until(metrics.exists)
    size = metrics.stat().st_size
    wait_until(lambda: metrics.stat().st_size > size + 1000)
    return [int(Path(tutti.folder, f"pid-{rank}").read_text()) for rank in range(2)]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_training_survives_a_suspension_but_not_a_frozen_rank(tutti, device):
    with start_training(tutti, stand_in(2) if device == "cuda" else None) as process:
        first, second = await_training(tutti)
        # As under Slurm, the ranks do not stop at quite the same moment.
        for signal_number, pause in ((signal.SIGSTOP, TRAINING_TIMEOUT + 1), (signal.SIGCONT, 0.5)):
            os.kill(second, signal_number)
            time.sleep(0.05)
            os.kill(first, signal_number)
            time.sleep(pause)
        await_training(tutti)

        os.kill(second, signal.SIGSTOP)
        process.wait(TRAINING_TIMEOUT + 10)
        ((rank, (state, phase)),) = missing_ranks(tutti.finish(process)).items()
    assert (rank, state) == (1, SILENT)
    assert re.fullmatch(r".+, at iteration \d+", phase)
    assert is_gone(second)


def test_a_stalled_nccl_collective_gets_the_same_roll_call(tutti):
    with start_training(tutti, stand_in(2) | {"TUTTI_STAND_IN_STALL_AT": "5"}) as process:
        tutti.finish(process).assert_error("all 2 ranks are waiting", "GPU", status=1)


def test_a_task_that_srun_started_without_mpi_is_refused(tutti):
    step = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0"}
    tutti("devices", env=step).assert_error("4 tasks", "--mpi=pmix")
    tutti("devices", env=step | {"SLURM_STEP_NUM_TASKS": "1"}).assert_done()
    tutti("devices", env=step | {"SLURM_PTY_PORT": "1"}).assert_done()
    tutti("devices", env=step, mpirun=[]).assert_done()

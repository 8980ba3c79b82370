"""launch/tutti-mpirun, with stand-ins for Tutti and for larger machines."""

import contextlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from processes import is_gone, state_of, wait_until

WRAPPER = Path(__file__).resolve().parents[2] / "launch/tutti-mpirun"
REPORT = f"""#!{sys.executable}
import json, os, sys
os.write(1, (json.dumps({{"arguments": sys.argv[1:], "cpus": sorted(os.sched_getaffinity(0))}}) + "\\n").encode())
"""


class Sandbox:
    """A folder of stand-in programs, first on the PATH."""

    def __init__(self, folder):
        self.folder = folder / "with space"
        self.folder.mkdir()
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("SLURM_")}
        self.environment.pop("CUDA_VISIBLE_DEVICES", None)
        # mpirun then kills at once, where it would take two seconds.
        self.environment["OMPI_MCA_odls_base_sigkill_timeout"] = "0"
        self.environment["PATH"] = f"{self.folder}:{os.environ['PATH']}"
        self.environment["TUTTI"] = str(self.program("tutti", REPORT))

    def program(self, name, text):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text if text.startswith("#!") else f"#!/bin/sh\n{text}\n")
        path.chmod(0o755)
        return path

    def pretend(self, sockets, cores, threads=1, mask=None):
        """A machine numbered as Linux does on x86, whose taskset prints the CPUs that it would bind to."""
        total = sockets * cores
        rows = [f"{cpu % total // cores},0,{cpu % total},{cpu}" for cpu in range(total * threads)]
        self.program("lscpu", "echo '# Socket,Node,Core,CPU'; printf '%s\\n' " + " ".join(rows))
        mask = mask or f"0-{total * threads - 1}"
        self.program("taskset", f'if [ "$1" = -cp ]; then echo "affinity list: {mask}"; else echo "$2"; fi')

    def run(self, *arguments, wrapper=WRAPPER, prefix=(), **variables):
        return subprocess.run(
            [*prefix, wrapper, *arguments],
            env=self.environment | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=60,
            check=False,
        )

    def ranks(self, *arguments, **options):
        result = self.run(*arguments, **options)
        assert result.returncode == 0, result.stderr
        return [json.loads(line) for line in result.stdout.splitlines()]

    def command(self, *arguments, **options):
        result = self.run("--dry-run", *arguments, "train", **options)
        assert result.returncode == 0, result.stderr
        return shlex.split(result.stdout)

    def mapping(self, *arguments, **options):
        command = self.command(*arguments, **options)
        return command[command.index("--map-by") + 1]


@pytest.fixture
def sandbox(tmp_path):
    return Sandbox(tmp_path)


def test_arguments_arrive_intact(sandbox):
    arguments = ["train", "a b.yaml", "--set", "x={a: 'b', c: \"d\"}", "", "*", "$HOME", "--dry-run", "a\nb", "a\\b"]
    assert [rank["arguments"] for rank in sandbox.ranks("--ranks-per-node=1", *arguments)] == [arguments]


@pytest.mark.parametrize("options", [[], ["--ranks-per-node", "auto"]])
def test_ranks_split_the_allowed_cpus(sandbox, options):
    cpus = [cpu for rank in sandbox.ranks(*options, "train") for cpu in rank["cpus"]]
    assert sorted(cpus) == sorted(os.sched_getaffinity(0))


@pytest.mark.parametrize(
    ("options", "count"),
    [([], 1), (["--ranks-per-node", "auto"], 1), (["--gpus", "3", "--mpirun", "--oversubscribe"], 3)],
)
def test_ranks_stay_within_a_taskset_mask(sandbox, options, count):
    cpu = max(os.sched_getaffinity(0))
    ranks = sandbox.ranks(*options, "train", prefix=["taskset", "-c", str(cpu)])
    assert [rank["cpus"] for rank in ranks] == [[cpu]] * count


def test_a_hostfile_starts_a_rank_on_each_socket(sandbox):
    hostfile = sandbox.folder / "hosts"
    hostfile.write_text("localhost\n")
    assert sandbox.mapping("--hostfile", hostfile, "--ranks-per-socket", "2") == "ppr:2:socket"
    assert sandbox.ranks("--hostfile", hostfile, "train")


@pytest.mark.parametrize(
    ("machine", "expected"),
    [
        ({"sockets": 2, "cores": 4}, ["0,1,2,3", "4,5,6,7"]),
        ({"sockets": 2, "cores": 2, "threads": 2}, ["0,4", "1,5", "2,6", "3,7"]),
        ({"sockets": 2, "cores": 4}, ["0,1", "2,3", "4,5,6,7"]),
        ({"sockets": 1, "cores": 11}, ["0,1,2", "3,4,5,6", "7,8,9,10"]),
        ({"sockets": 4, "cores": 2}, ["0,1,2,3", "4,5,6,7"]),
        ({"sockets": 2, "cores": 8, "mask": "9,11-13"}, ["9,11", "12,13"]),
        ({"sockets": 2, "cores": 4, "mask": "3-6"}, ["3", "4", "5", "6"]),
        ({"sockets": 1, "cores": 2}, ["0", "0", "1", "1"]),
    ],
)
def test_each_rank_binds_to_its_share(sandbox, machine, expected):
    sandbox.pretend(**machine)
    for rank, cpus in enumerate(expected):
        place = {"OMPI_COMM_WORLD_LOCAL_RANK": str(rank), "OMPI_COMM_WORLD_LOCAL_SIZE": str(len(expected))}
        assert sandbox.run("--as-rank", "tutti", **place).stdout.strip() == cpus


@pytest.mark.parametrize(
    ("machine", "options", "ranks"),
    [
        ({"sockets": 2, "cores": 8}, [], 2),
        ({"sockets": 2, "cores": 8, "mask": "8-15"}, [], 1),
        ({"sockets": 2, "cores": 8}, ["--ranks-per-socket", "4"], 8),
        ({"sockets": 2, "cores": 8}, ["--gpus", "3"], 3),
        ({"sockets": 1, "cores": 1, "threads": 2}, ["--ranks-per-node", "auto"], 1),
    ],
)
def test_rank_count(sandbox, machine, options, ranks):
    sandbox.pretend(**machine)
    assert sandbox.mapping(*options) == f"ppr:{ranks}:node"


def test_other_hosts_are_not_held_to_this_hosts_cores(sandbox):
    assert sandbox.mapping("--ranks-per-socket", "999", SLURM_JOB_ID="1") == "ppr:999:socket"
    assert sandbox.mapping("--mpirun", "--host localhost:2") == "ppr:1:socket"


def test_gpus_are_counted(sandbox):
    sandbox.pretend(sockets=2, cores=4)
    sandbox.program("nvidia-smi", r"printf 'GPU 0: A\n  MIG 1g Device 0\nGPU 1: A\nGPU 2: A\n'")
    assert sandbox.mapping("--gpus", "auto") == "ppr:3:node"
    assert sandbox.mapping("--gpus", "auto", CUDA_VISIBLE_DEVICES="0,2") == "ppr:2:node"
    assert sandbox.run("--gpus", "auto", "train", CUDA_VISIBLE_DEVICES="").returncode == 2
    sandbox.program("nvidia-smi", "exit 9")
    assert sandbox.run("--gpus", "auto", "train").returncode == 2


def test_settings_and_options_reach_mpirun(sandbox):
    command = " ".join(sandbox.command("--mpirun", "--mca a b", "--mpirun=--tag-output", OMP_NUM_THREADS="3", X="1"))
    assert "-x OMP_NUM_THREADS " in command
    assert "-x X " not in command
    assert "--mca a b --tag-output" in command


def test_nccl_settings_reach_every_host_but_the_choice_of_gpus_does_not(sandbox):
    command = sandbox.command(NCCL_DEBUG="INFO", UCX_TLS="rc", CUDA_VISIBLE_DEVICES="1")
    assert "NCCL_DEBUG" in command
    assert "UCX_TLS" in command
    assert "CUDA_VISIBLE_DEVICES" not in command


def test_the_program_is_found_in_order(sandbox):
    wrapper = shutil.copy(WRAPPER, sandbox.program("launch/tutti-mpirun", ""))
    for path in (sandbox.program("launch/tutti", ""), sandbox.program("build/tutti", ""), sandbox.folder / "tutti"):
        assert sandbox.command(wrapper=wrapper, TUTTI="")[-2] == str(path)
        path.unlink()
    result = sandbox.run("train", wrapper=wrapper)
    assert result.returncode == 2
    assert "not a program" in result.stderr


@pytest.mark.parametrize("status", [1, 2, 75])
def test_a_failure_keeps_its_status_and_only_its_own_message(sandbox, status):
    sandbox.program("tutti", f"echo 'tutti: error: no' >&2; exit {status}")
    result = sandbox.run("--ranks-per-node", "1", "train")
    assert (result.returncode, result.stderr) == (status, "tutti: error: no\n")


def test_a_killed_rank_is_reported(sandbox):
    sandbox.program("tutti", "kill -KILL $$")
    result = sandbox.run("train")
    assert result.returncode != 0
    assert "signal 9" in result.stderr


def test_a_launch_error_is_reported(sandbox):
    result = sandbox.run("--mpirun", "--rank-by nonsense", "train")
    assert result.returncode != 0
    assert "nonsense" in result.stderr


@contextlib.contextmanager
def training(sandbox, checkpoint_seconds):
    """The wrapper as a shell's job, and the process id of its one rank, which takes its time to answer USR1."""
    sandbox.program(
        "tutti",
        f"""#!{sys.executable}
import os, signal, sys, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGTERM])
print(os.getpid(), flush=True)
signal.sigtimedwait([signal.SIGUSR1], 30) or sys.exit(3)
time.sleep({checkpoint_seconds})
sys.exit(75)
""",
    )
    command = [WRAPPER, "--ranks-per-node", "1", "train"]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=sandbox.environment, text=True, process_group=0, **streams) as job:
        try:
            yield job, int(job.stdout.readline())
        finally:
            job.kill()


@pytest.mark.parametrize("name", ["USR1", "HUP", "TERM", "INT"])
def test_a_signal_asks_for_a_checkpoint_and_waits_for_it(sandbox, name):
    with training(sandbox, 0.3) as (job, _):
        os.killpg(job.pid, signal.Signals[f"SIG{name}"])
        assert job.wait(60) == 75
        assert [line for line in job.stderr if "Ctrl-C" not in line] == []


def test_a_second_interrupt_ends_the_job(sandbox):
    with training(sandbox, 50) as (job, rank):
        os.killpg(job.pid, signal.SIGINT)
        assert "Ctrl-C again" in job.stderr.readline()
        # One that follows the first too closely does not count.
        wait_until(lambda: os.killpg(job.pid, signal.SIGINT) or job.poll() is not None)
        assert job.returncode == 1
        wait_until(lambda: is_gone(rank))


def test_an_mpirun_that_waits_for_a_dead_host_is_not_waited_for(sandbox):
    hang = "echo $$; echo 'tutti: error: a collective did not end within 1 s' >&2; exec sleep 50"
    sandbox.program("mpirun", f'[ "$1" = --version ] && exit; {hang}')
    result = sandbox.run("train")
    assert (result.returncode, result.stderr.count("\n")) == (1, 2)
    assert "ranks may be left" in result.stderr
    wait_until(lambda: is_gone(int(result.stdout)))


def test_the_ranks_are_suspended_resumed_and_killed_with_the_wrapper(sandbox):
    with training(sandbox, 0) as (job, rank):
        os.killpg(job.pid, signal.SIGTSTP)
        wait_until(lambda: state_of(rank) == state_of(job.pid) == "T")
        os.killpg(job.pid, signal.SIGCONT)
        wait_until(lambda: state_of(rank) == "S")
        job.kill()
        wait_until(lambda: is_gone(rank))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "no command"),
        ("-n 2 train", "unknown option '-n'"),
        ("--gpus", "takes a number"),
        ("--gpus 0 train", "takes a number"),
        ("--ranks-per-socket auto train", "takes a number"),
        ("--ranks-per-socket 9999 train", "more cores"),
        ("--gpus 1 --ranks-per-socket 1 train", "one of them"),
        ("--hostfile /no/such/file train", "readable file"),
        ("--hostfile", "readable file"),
        ("--mpirun", "takes options"),
        ("train : x", "lone ':'"),
    ],
)
def test_bad_usage_is_status_2_and_one_line(sandbox, arguments, message):
    result = sandbox.run(*arguments.split())
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr


def test_help_needs_no_program(sandbox):
    result = sandbox.run("--help", TUTTI="/no/such/file")
    assert result.returncode == 0
    assert "--ranks-per-socket" in result.stdout


@pytest.mark.parametrize("arguments", ["", "out.zip", "--build", "--build /no/such/folder out.tar.gz"])
def test_packing_refuses_bad_usage(sandbox, arguments):
    result = sandbox.run(*arguments.split(), wrapper=WRAPPER.parent / "pack.sh")
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)


def check_pack(sandbox, *arguments):
    """The status of the pack's check, and the result and note of each step."""
    tests = WRAPPER.parents[1] / "tests"
    command = [tests / "pack/check.py", "--device", "cpu", "--out", sandbox.folder, *arguments]
    status = sandbox.run(*command, wrapper=sys.executable, PYTHONPATH=str(tests / "bench")).returncode
    rows = [line.strip("|").split("|") for line in (sandbox.folder / "summary.md").read_text().splitlines()]
    return status, {row[0].strip(): (row[1].strip(), row[3].strip()) for row in rows[4:] if len(row) == 4}


def test_the_packs_check_stops_at_a_basic_failure(sandbox):
    sandbox.program("tutti", '[ "$1" = selftest ] || { echo "tutti: error: no"; exit 2; }')
    assert check_pack(sandbox, "--only=devices", "--only=selftest") == (
        1,
        {"devices": ("failed", "status 2: tutti: error: no"), "selftest": ("skipped", "devices failed")},
    )


def test_the_packs_check_goes_on_after_another_failure_and_never_passes_gpu_steps_on_the_cpu(sandbox):
    sandbox.program("tutti", '[ "$1" = devices ] || { echo "tutti: error: no"; exit 2; }')
    assert check_pack(sandbox, "--only=devices", "--only=selftest", "--only=*nccl", "--only=sanitizer") == (
        1,
        {"devices": ("passed", ""), "selftest": ("failed", "status 2: tutti: error: no")}
        | dict.fromkeys(["train-nccl", "sanitizer", "selftest-nccl"], ("skipped", "needs a GPU")),
    )


def test_the_packs_check_keeps_to_its_budget(sandbox):
    sandbox.program("tutti", "sleep 100")
    _, steps = check_pack(sandbox, "--seconds=4", "--only=devices", "--only=selftest")
    assert [(result, note[:11]) for result, note in steps.values()] == [("skipped", "out of time")] * 2

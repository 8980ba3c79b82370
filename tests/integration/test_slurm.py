"""The scripts in launch/slurm, on a private Slurm."""

import contextlib
import re
import shlex
import sys
import time

import pytest

from harness import ERROR_PREFIX, PROGRAM, ROOT, Result, Run
from jobs import classified, job
from private_slurm import NODES, Job, Slurm, why_slurm_cannot_start
from test_gpu import stand_in
from test_mpich import with_mpich

CPU_SCRIPT = ROOT / "launch/slurm/cpu.sbatch"
GPU_SCRIPT = ROOT / "launch/slurm/gpu.sbatch"
UNCHOSEN = {"SLURM_MPI_TYPE": "none"}
ENDLESS = {"iterations": 10**9}
MODEL = [{"linear": {"units": 16}}, "tanh", {"dropout": {"rate": 0.2}}, {"linear": {"units": 3}}]
# Holds training back, by reading its output slowly, until the test lets it go.
THROTTLED = f"""#!/bin/bash
exec {shlex.quote(str(PROGRAM))} "$@" > >(
  trap '' USR1
  while [[ ! -e go ]] && IFS= read -r line; do echo "$line" && sleep 0.05; done
  exec cat
)
"""
NOTING_PID = f'#!/bin/sh\necho $$ >pid-$SLURM_PROCID\nexec {shlex.quote(str(PROGRAM))} "$@"\n'
# The first rank crashes once, while the others wait for it in MPI_Init.
CRASHING_ONCE = f"""#!/bin/sh
if [ "$SLURM_PROCID" = 0 ] && mkdir crashed 2>/dev/null; then
  exec {shlex.quote(sys.executable)} -c "$CRASH"
fi
exec {shlex.quote(str(PROGRAM))} "$@"
"""
# As MPI_Init does, it first connects to Slurm, which then ends the other ranks at once.
CRASH = """
import ctypes, resource
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
assert ctypes.CDLL("libpmix.so.2").PMIx_Init(None, None, 0) == 0
ctypes.string_at(0)
"""


@contextlib.contextmanager
def new_cluster(tmp_path_factory, settings=""):
    if reason := why_slurm_cannot_start():
        pytest.skip(reason)
    with Slurm(tmp_path_factory.mktemp("slurm"), settings).running() as running:
        yield running


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with new_cluster(tmp_path_factory) as running:
        yield running


@pytest.fixture
def slurm(cluster):
    yield cluster
    cluster("scancel", "--partition=all")


def prepare(tutti, **sections):
    tutti.write_data(*classified(60))
    tutti.write_job(job(**({"model": MODEL, "log": {"every": 1}, "output": "out"} | sections)))


def as_program(tutti, script):
    tutti.write("program", script)
    (tutti.folder / "program").chmod(0o755)
    return {"TUTTI": "./program"}


def await_training(submitted):
    submitted.wait_until(lambda: "; iteration 2; " in submitted.log)


def finished_run(tutti, output):
    return Run(Result(0, "", ""), tutti.folder / output)


def test_a_signalled_job_requeues_itself_and_ends_with_the_unbroken_runs_bits(slurm, tutti):
    iterations = 1000
    prepare(tutti, train={"iterations": iterations}, optimizer={"type": "adam"}, sync={"every": 3})
    script = ["--nodes=2", "--time=30", CPU_SCRIPT, "job.yaml"]
    flags = ["--overwrite=true", "--set", "output=it's $broken *"]
    broken = slurm.submit(tutti.folder, *script, *flags, env=as_program(tutti, THROTTLED))
    unbroken = slurm.submit(tutti.folder, *script)  # runs while the other waits for its second turn
    await_training(broken)
    slurm("scancel", "--signal=USR1", broken.number)
    broken.wait_until(lambda: list(tutti.folder.glob("*broken*/checkpoints/*")))
    tutti.write("go", "")

    assert unbroken.end() == ("COMPLETED", 0, 0), unbroken.log
    assert broken.end() == ("COMPLETED", 0, 1), broken.log
    resumed, expected = finished_run(tutti, "it's $broken *"), finished_run(tutti, "out")
    assert (resumed.output / "model.safetensors").read_bytes() == (expected.output / "model.safetensors").read_bytes()
    assert resumed.column("iteration") == list(range(1, iterations + 1))
    assert re.findall(r"tutti-srun: .* start (\d)", broken.log) == ["1", "2"]
    assert broken.log.count("; iteration 1; ") == 4  # --overwrite did not start it afresh

    starts = [expected.event("start", rank) for rank in range(4)]
    assert [start["host"] for start in starts] == [NODES[0], NODES[0], NODES[1], NODES[1]]
    assert starts[0]["cores"] != starts[1]["cores"]


def test_a_sweep_is_an_array_whose_tasks_requeue_one_by_one(slurm, tutti):
    prepare(tutti)
    tutti("sweep", "job.yaml", "--vary", "optimizer.lr=0.5,0.25").assert_done()
    # The last task has the id of the whole array. It is interrupted once, while the first is still running.
    script = f"""#!/bin/sh
    if [ "$SLURM_ARRAY_TASK_ID" = 1 ] && mkdir interrupted 2>/dev/null; then echo stopping; exit 75; fi
    while [ ! -e go ]; do sleep 0.1; done
    exec {shlex.quote(str(PROGRAM))} "$@"
    """
    options = ["--array=0-1", "--ntasks-per-node=1", CPU_SCRIPT, "out"]
    array = slurm.submit(tutti.folder, *options, env=as_program(tutti, script))
    first, last = (Job(slurm, tutti.folder, f"{array.number}_{task}") for task in (0, 1))
    last.wait_until(lambda: last.facts()["Restarts"] == "1")
    tutti.write("go", "")
    assert (first.end(), last.end()) == (("COMPLETED", 0, 0), ("COMPLETED", 0, 1))
    assert [finished_run(tutti, f"out/{name}").column("lr")[0] for name in ("0-lr=0.5", "1-lr=0.25")] == [0.5, 0.25]


@pytest.mark.parametrize(("options", "message"), [([], "with --array"), (["--array=7"], "has no run 7")])
def test_a_sweep_needs_the_numbers_of_its_runs(slurm, tutti, options, message):
    (tutti.folder / "out").mkdir()
    submitted = slurm.submit(tutti.folder, *options, CPU_SCRIPT, "out")
    assert submitted.end() == ("FAILED", 2, 0), submitted.log
    assert message in submitted.log


def test_a_cancelled_job_checkpoints_and_stays_cancelled(slurm, tutti):
    prepare(tutti, train=ENDLESS)
    submitted = slurm.submit(tutti.folder, "--nodes=2", CPU_SCRIPT, "job.yaml")
    await_training(submitted)
    slurm("scancel", submitted.number)
    assert submitted.end() == ("CANCELLED", 75, 0), submitted.log
    assert list((tutti.folder / "out/checkpoints").iterdir())


def test_an_error_is_not_requeued(slurm, tutti):
    submitted = slurm.submit(tutti.folder, "--nodes=2", CPU_SCRIPT, "missing.yaml")
    assert submitted.end() == ("FAILED", 2, 0), submitted.log
    assert submitted.log.count(ERROR_PREFIX) == 1


def test_the_ranks_learn_the_end_time_and_restarts_are_limited(slurm, tutti):
    env = as_program(tutti, '#!/bin/sh\necho "ends at $SLURM_JOB_END_TIME"\nexit 75\n') | {"TUTTI_MAX_RESTARTS": "0"}
    submitted = slurm.submit(tutti.folder, "--ntasks-per-node=1", "--time=30", CPU_SCRIPT, "job.yaml", env=env)
    assert submitted.end() == ("FAILED", 75, 0), submitted.log
    (end,) = re.findall(r"ends at (\d+)", submitted.log)
    assert 0 <= time.time() + 30 * 60 - int(end) < 120


def test_a_job_whose_time_brought_no_progress_is_not_requeued(slurm, tutti):
    """A stand-in for `date` has the hour over."""
    stop = "stopped by signal USR1 before training, with nothing changed"
    env = as_program(tutti, f"#!/bin/sh\necho {stop}\necho more\nexit 75\n")
    tutti.write("bin/date", "#!/bin/sh\necho $((SLURM_JOB_END_TIME + 1))\n")
    (tutti.folder / "bin/date").chmod(0o755)
    env["PATH"] = f"{tutti.folder}/bin:{slurm.environment['PATH']}"
    submitted = slurm.submit(tutti.folder, "--time=60", "--ntasks-per-node=1", CPU_SCRIPT, "job.yaml", env=env)
    assert submitted.end() == ("FAILED", 75, 0), submitted.log
    assert "a longer --time" in submitted.log


def test_a_crash_while_mpi_starts_is_tried_again(slurm, tutti):
    prepare(tutti, train={"iterations": 5})
    env = as_program(tutti, CRASHING_ONCE) | {"CRASH": CRASH}
    submitted = slurm.submit(tutti.folder, "--nodes=2", CPU_SCRIPT, "job.yaml", env=env)
    assert submitted.end() == ("COMPLETED", 0, 0), submitted.log
    assert "before Tutti had begun; trying again (attempt 2 of 3)" in submitted.log
    assert finished_run(tutti, "out").column("iteration") == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("ending", "status", "attempts"),
    [("kill -SEGV $$", 139, 3), ("echo begun; kill -SEGV $$", 139, 1), ("exit 1", 1, 1)],
)
def test_only_a_silent_crash_is_tried_again_and_not_forever(slurm, tutti, ending, status, attempts):
    env = as_program(tutti, f"#!/bin/sh\nulimit -c 0\necho attempted >&2\n{ending}\n")
    submitted = slurm.submit(tutti.folder, "--ntasks-per-node=1", CPU_SCRIPT, "job.yaml", env=env)
    assert submitted.end() == ("FAILED", status, 0), submitted.log
    assert submitted.log.count("attempted") == attempts
    assert submitted.log.count("trying again") == attempts - 1


def test_a_frozen_node_is_named(slurm, tutti):
    prepare(tutti, train=ENDLESS, sync={"timeout": 4})
    submitted = slurm.submit(tutti.folder, "--nodes=2", CPU_SCRIPT, "job.yaml", env=as_program(tutti, NOTING_PID))
    await_training(submitted)
    time.sleep(1)  # for a heartbeat
    frozen = [(tutti.folder / f"pid-{rank}").read_text().strip() for rank in (0, 1)]
    slurm("sh", "-c", 'kill -STOP "$@"', "sh", *frozen)
    since = time.monotonic()

    assert submitted.end() == ("FAILED", 1, 0), submitted.log
    assert time.monotonic() - since < 4 + 10
    assert submitted.log.count(ERROR_PREFIX) == 1
    named = re.findall(r"rank (\d) on (\w+) .* does not answer; last phase: .*, at iteration", submitted.log)
    assert named == [("0", NODES[0]), ("1", NODES[0])]
    assert [pid for pid in frozen if slurm.run("test", "-e", f"/proc/{pid}/exe").returncode == 0] == []


def test_the_gpu_script_starts_a_rank_for_each_gpu(slurm, tutti):
    prepare(tutti)
    options = ["--nodes=2", "--gpus-per-node=2", "--cpus-per-gpu=1"]
    submitted = slurm.submit(tutti.folder, *options, GPU_SCRIPT, "job.yaml", env=stand_in(2))
    assert submitted.end() == ("COMPLETED", 0, 0), submitted.log
    starts = [finished_run(tutti, "out").event("start", rank) for rank in range(4)]
    assert [(start["backend"], start["gpu_index"]) for start in starts] == [("cuda", 0), ("cuda", 1)] * 2


def chosen_plugins(submitted):
    return re.findall(r"MPI plugin: (\w+)", submitted.log)


@pytest.mark.parametrize(("mpi", "plugin"), [("Open MPI", "pmix"), ("MPICH", "pmi2")])
def test_a_site_without_a_default_gets_the_plugin_that_joins_the_ranks(slurm, tutti, mpi, plugin):
    prepare(tutti, train={"iterations": 3})
    env = UNCHOSEN | ({"TUTTI": str(with_mpich())} if mpi == "MPICH" else {})
    submitted = slurm.submit(tutti.folder, "--nodes=2", "--ntasks-per-node=1", CPU_SCRIPT, "job.yaml", env=env)
    assert submitted.end() == ("COMPLETED", 0, 0), submitted.log
    assert chosen_plugins(submitted) == [plugin]
    assert "error" not in submitted.log
    assert finished_run(tutti, "out").event("start")["ranks"] == 2


def test_the_users_plugin_comes_first_and_then_the_sites(tmp_path_factory, tutti):
    env = as_program(tutti, '#!/bin/sh\necho "ranks ${PALS_RANKID:--} ${PMI_FD:+pmi2}"\n')
    script = ["--ntasks-per-node=1", CPU_SCRIPT, "job.yaml"]
    with new_cluster(tmp_path_factory, "MpiDefault=cray_shasta") as slurm:
        by_site = slurm.submit(tutti.folder, *script, env=env | UNCHOSEN)
        by_user = slurm.submit(tutti.folder, *script, env=env | {"SLURM_MPI_TYPE": "pmi2"})
        assert by_site.end() == by_user.end() == ("COMPLETED", 0, 0), by_site.log + by_user.log
    assert (chosen_plugins(by_site), chosen_plugins(by_user)) == (["cray_shasta"], ["pmi2"])
    assert "ranks 0 \n" in by_site.log
    assert "ranks - pmi2\n" in by_user.log


def test_a_program_that_no_plugin_suits_is_told_what_to_do(slurm, tutti):
    env = as_program(tutti, "#!/bin/sh\necho no MPI here\nexit 1\n") | UNCHOSEN
    submitted = slurm.submit(tutti.folder, "--nodes=2", CPU_SCRIPT, "job.yaml", env=env)
    assert submitted.end() == ("FAILED", 2, 0), submitted.log
    assert re.findall(r"With --mpi=(\w+)", submitted.log) == ["none", "pmix", "pmi2"]
    assert "no MPI here" in submitted.log
    assert "SLURM_MPI_TYPE=PLUGIN" in submitted.log


def test_a_job_that_loses_a_node_is_requeued_and_resumes(tmp_path_factory, tutti):
    prepare(tutti, train={"iterations": 600}, checkpoint={"every": 10}, sync={"timeout": 3})
    # Slurm itself would give up on the node only after 300 s. The rest shortens its waits for one that is silent.
    with new_cluster(tmp_path_factory, "KillWait=0\nMessageTimeout=2\nTCPTimeout=1") as slurm:
        script = ["--nodes=2", "--ntasks-per-node=1", CPU_SCRIPT, "job.yaml"]
        submitted = slurm.submit(tutti.folder, *script, env=as_program(tutti, THROTTLED))
        submitted.wait_until(lambda: list(tutti.folder.glob("out/checkpoints/*.h5")))
        slurm.kill_node(NODES[1])
        tutti.write("go", "")
        submitted.wait_until(lambda: submitted.facts()["JobState"] != "RUNNING")
        assert submitted.facts()["Restarts"] == "1", submitted.log
        assert "a node does not answer" in submitted.log
        slurm.restart_node(NODES[1])
        assert submitted.end() == ("COMPLETED", 0, 1), submitted.log
    assert "resuming after iteration" in submitted.log
    assert finished_run(tutti, "out").column("iteration") == list(range(1, 601))


@pytest.mark.parametrize("fault", ["", '[ "${*#--overlap}" = "$*" ] || exit 1'], ids=["plain", "no check can run"])
def test_a_crash_on_nodes_that_answer_is_not_requeued(slurm, tutti, fault):
    env = as_program(tutti, "#!/bin/sh\necho begun\nexit 1\n")
    tutti.write("bin/srun", f'#!/bin/bash\n{fault}\nPATH=${{PATH#*:}} exec srun "$@"\n')
    (tutti.folder / "bin/srun").chmod(0o755)
    env["PATH"] = f"{tutti.folder}/bin:{slurm.environment['PATH']}"
    submitted = slurm.submit(tutti.folder, "--nodes=2", CPU_SCRIPT, "job.yaml", env=env)
    assert submitted.end() == ("FAILED", 1, 0), submitted.log


def test_srun_without_pmix_is_refused(slurm):
    result = slurm.run("srun", "--mpi=none", "--nodes=2", "--ntasks=4", PROGRAM, "devices")
    Result(result.returncode, result.stdout, result.stderr).assert_error("--mpi=pmix")


@pytest.mark.parametrize(("request_", "nodes"), [(["--ntasks=1", "--cpus-per-task=2"], 1), (["--nodes=2"], 2)])
def test_python_starts_its_ranks_on_each_node_of_the_allocation(slurm, tutti, request_, nodes):
    prepare(tutti)
    code = "import tutti, yaml; tutti.train(yaml.safe_load(open('job.yaml')), ranks=2)"
    words = [*request_, "--output=tutti-%j.log", f"--wrap={shlex.join([sys.executable, '-c', code])}"]
    env = {"PYTHONPATH": str(ROOT / "trainer/python"), "OMPI_MCA_oob_tcp_if_include": "127.0.0.1/8"}
    submitted = slurm.submit(tutti.folder, *words, env=env)
    assert submitted.end() == ("COMPLETED", 0, 0), submitted.log
    assert finished_run(tutti, "out").event("start")["ranks"] == 2 * nodes

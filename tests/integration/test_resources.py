"""Threads, kernels, memory, and where a wait is booked."""

import os
import re
import signal
import time
from pathlib import Path

import pytest

from harness import Run, command
from jobs import WIDE_MLP, classified, job


def one_cpu_of_each_core():
    cores = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cores.setdefault(siblings.read_text() if siblings.exists() else cpu, cpu)
    return list(cores.values())


CPUS = one_cpu_of_each_core()
needs_two_cores = pytest.mark.skipif(len(CPUS) < 2, reason="needs two cores")
needs_avx2 = pytest.mark.skipif("avx2" not in Path("/proc/cpuinfo").read_text().split(), reason="needs AVX2")


@pytest.fixture(autouse=True)
def data(tutti):
    tutti.write_data(*classified(64))


def pinned(count):
    return ["taskset", "-c", ",".join(map(str, CPUS[:count]))]


@pytest.mark.parametrize("cores", [1, pytest.param(2, marks=needs_two_cores)])
def test_threads_follow_the_affinity_mask(tutti, cores):
    run = tutti.train(job(), wrapper=pinned(cores))
    assert run.event("start")["threads"] == cores
    assert f"; threads: {cores};" in run.result.stdout


@needs_two_cores
def test_ranks_with_one_mask_divide_its_cores(tutti):
    run = tutti.train(job(), ranks=2, mpirun=["--bind-to", "none"], wrapper=pinned(2))
    assert [run.event("start", rank)["threads"] for rank in range(2)] == [1, 1]


@pytest.mark.parametrize("threads", [1, 3])
def test_omp_num_threads_overrides_the_mask(tutti, threads):
    run = tutti.train(job(), env={"OMP_NUM_THREADS": str(threads)}, wrapper=pinned(2))
    assert run.event("start")["threads"] == threads


@needs_two_cores
def test_cores_that_mpirun_leaves_idle_are_noted_with_the_remedy(tutti):
    bound = tutti.train(job(), mpirun=[])
    assert bound.event("start")["threads"] == 1
    assert "--bind-to none" in bound.result.text
    free = tutti.train(job(), mpirun=["--bind-to", "none"])
    assert free.event("start")["threads"] > 1
    assert "--bind-to none" not in free.result.text


@needs_avx2
@pytest.mark.parametrize("env", [{}, {"BLIS_ARCH_TYPE": "generic"}, {"BLIS_ARCH_TYPE": "25"}], ids=str)
def test_blis_is_not_left_on_its_generic_kernel(tutti, env):
    run = tutti.train(job(), env=env)
    kernel = re.search(r"BLIS kernel: (\w+)", run.result.stdout)[1]
    assert kernel != "generic"
    assert run.event("start")["blis_kernel"] == kernel


@pytest.mark.parametrize("level", ["baseline", pytest.param("avx2", marks=needs_avx2)])
def test_the_vector_level_can_be_capped(tutti, level):
    assert tutti.train(job(), env={"TUTTI_VECTOR_LEVEL": level}).event("start")["vector_level"] == level


@pytest.mark.parametrize("ranks", [1, 2])
def test_memory_is_flat_over_many_epochs(tutti, ranks):
    tutti.write_data(*classified(48, (64,)))
    config = job({"batch_size": 32, "validation": "train.h5"}, log={"every": 1000, "metrics_every": 100})
    config["checkpoint"] = {"every": 100, "keep_best": False}
    short, long = (tutti.train(config | {"train": {"epochs": epochs}}, ranks=ranks) for epochs in (20, 2000))
    for rank in range(ranks):
        before, after = (run.event("end", rank)["peak_memory_bytes"] for run in (short, long))
        assert before > 2**20
        assert after < before + 3 * 2**20


@pytest.mark.parametrize("shared_memory", [True, False], ids=["shared", "allreduce"])
def test_waiting_for_a_delayed_rank_counts_as_sync(tutti, shared_memory):
    pause_ms = 500
    sections = {"sync": {"shared_memory": shared_memory}, "train": {"iterations": 10**9}, "log": {"every": 20}}
    tutti.write_job(job({"batch_size": 64}, model=WIDE_MLP, output="out", **sections))
    record_pid = ["sh", "-c", 'echo $$ > "pid-$OMPI_COMM_WORLD_RANK"; exec "$@"', "sh"]
    words = command("train", "job.yaml", ranks=2, wrapper=record_pid)
    with tutti.start(words, {"OMP_NUM_THREADS": "1"}) as process:
        assert any(line.startswith(b"[rank 1] ETL") for line in process.stdout), process.stderr.read()
        pid = int((tutti.folder / "pid-1").read_text())
        os.kill(pid, signal.SIGSTOP)
        try:
            time.sleep(pause_ms / 1000)
        finally:
            os.kill(pid, signal.SIGCONT)
        os.kill(pid, signal.SIGUSR1)
        run = Run(tutti.finish(process), tutti.folder / "out")
    assert run.event("end")["status"] == "interrupted"
    stalled = max(run.events("iteration")[10:], key=lambda event: event["iteration_ms"])
    assert stalled["sync_ms"] > pause_ms / 2
    assert stalled["wait_ms"] + stalled["transfer_ms"] == pytest.approx(stalled["sync_ms"], abs=0.01)
    assert stalled["compute_ms"] + stalled["etl_ms"] < pause_ms / 2


@needs_two_cores
def test_binding_the_compute_threads_leaves_the_others_the_whole_mask(tutti):
    tutti.write_job(job(train={"iterations": 10**7}, output="out"))
    with tutti.start(command("train", "job.yaml", wrapper=pinned(2)), {"OMP_PROC_BIND": "true"}) as process:
        assert any(line.startswith(b"[rank 0] ETL") for line in process.stdout), process.stderr.read()
        masks = [os.sched_getaffinity(int(task.name)) for task in Path(f"/proc/{process.pid}/task").iterdir()]
    assert len(masks) > 2
    assert sorted(sorted(mask) for mask in masks if mask != set(CPUS[:2])) == [[CPUS[0]], [CPUS[1]]]

"""The jobs that doctor.py examines, and the faults that it causes in them."""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path

from options import DEFAULT_WORKLOADS

PAIR = "mpirun -n 2 --bind-to core"
ALONE = "mpirun -n 1 --bind-to none"

# Preloaded, it gives each read the latency of a busy file server, or holds up one rank's collectives.
DELAYS = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>
ssize_t pread(int file, void* data, size_t bytes, off_t at) {
  if (getenv("SLOW_READS")) usleep(30000);
  return ((ssize_t (*)(int, void*, size_t, off_t))dlsym(RTLD_NEXT, "pread"))(file, data, bytes, at);
}
int MPI_Allreduce(void* from, void* to, int count, void* type, void* op, void* ranks) {
  if (getenv("SLOW_RANK") && atoi(getenv("OMPI_COMM_WORLD_RANK")) == atoi(getenv("SLOW_RANK"))) usleep(3000);
  int (*real)(void*, void*, int, void*, void*, void*) = dlsym(RTLD_NEXT, "MPI_Allreduce");
  return real(from, to, count, type, op, ranks);
}
"""

# Acts on a running job, given its launcher's pid.
Disturbance = Callable[[int], AbstractContextManager[None]]


@contextlib.contextmanager
def undisturbed(_launcher: int) -> Iterator[None]:
    yield


def neighbour_on(core: int) -> Disturbance:
    @contextlib.contextmanager
    def spin(_launcher: int) -> Iterator[None]:
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
            try:
                os.sched_setaffinity(process.pid, [sorted(os.sched_getaffinity(0))[core]])
                yield
            finally:
                process.kill()

    return spin


def stop_last_rank(stopped: float, running: float) -> Disturbance:
    @contextlib.contextmanager
    def cycle(launcher: int) -> Iterator[None]:
        over = threading.Event()

        def work() -> None:
            over.wait(0.5)
            while not over.wait(running):
                with contextlib.suppress(OSError, IndexError):
                    rank = int(Path(f"/proc/{launcher}/task/{launcher}/children").read_text().split()[-1])
                    os.kill(rank, signal.SIGSTOP)
                    over.wait(stopped)
                    os.kill(rank, signal.SIGCONT)

        thread = threading.Thread(target=work)
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()

    return cycle


@dataclass(frozen=True)
class Case:
    # The first is the finding whose fix is tried. Each is a check, and ":R" if it names one rank.
    expected: tuple[str, ...]
    workload: str = "mlp"
    launcher: str = PAIR
    flags: str = ""
    variables: dict[str, str] = field(default_factory=dict)
    disturbance: Disturbance = undisturbed
    compressed: bool = False
    megabits: int | None = None

    def fixed(self, fix: str) -> "Case":
        """A fix that is about other processes ends the disturbance."""
        command, *words = shlex.split(fix, comments=True)
        if command == "--set":
            return replace(self, flags=f"{self.flags} {fix}")
        if command == "mpirun":
            return replace(self, launcher=fix)
        if command == "export":
            return replace(self, variables=self.variables | dict(word.split("=", 1) for word in words))
        return replace(self, variables={}, disturbance=undisturbed)


def healthy() -> dict[str, Case]:
    layouts = {"2x1": PAIR, "1x2": ALONE}
    return {f"{name}-{shape}": Case((), name, words) for name in DEFAULT_WORKLOADS for shape, words in layouts.items()}


def faults() -> dict[str, Case]:
    one_core = f"--bind-to none taskset -c {min(os.sched_getaffinity(0))}"
    streamed = "--set data.memory=4MiB"
    return {
        "slow-file": Case(("etl",), flags=streamed, variables={"SLOW_READS": "1"}),
        "repeated-decoding": Case(("etl",), flags=f"{streamed} --set data.shuffle_window=all", compressed=True),
        "neighbour": Case(("contention:1", "straggler:1"), disturbance=neighbour_on(1)),
        "neighbour-of-threads": Case(("contention",), launcher=ALONE, disturbance=neighbour_on(1)),
        "stopped-rank": Case(("straggler:1",), disturbance=stop_last_rank(0.05, 0.05)),
        "rank-late-in-sync": Case(("straggler:0",), variables={"SLOW_RANK": "0"}),
        "periodic-stall": Case(("allocation",), launcher=ALONE, disturbance=stop_last_rank(0.1, 0.2)),
        "batch-2": Case(("batch-size",), flags="--set data.batch_size=2"),
        "fp64": Case(("precision",), "convnet", flags="--set precision=fp64"),
        "fp16-on-cpu": Case(("fallback",), flags="--set precision=fp16"),
        "generic-code": Case(("backend",), variables={"TUTTI_VECTOR_LEVEL": "baseline"}),
        "eight-threads": Case(("threads",), launcher=f"mpirun -n 1 {one_core}", variables={"OMP_NUM_THREADS": "8"}),
        "idle-core": Case(("threads",), launcher="mpirun -n 1 --bind-to core"),
        "shared-core": Case(("sharing",), launcher=f"mpirun -n 2 {one_core}"),
        "dense-table": Case(("architecture",), "embedding", flags="--set model.0.embedding.sparse=false"),
        "capped-link": Case(("communication",), flags="--set sync.shared_memory=false", megabits=1000),
    }

"""Runs one turn of Tutti or PyTorch in fresh processes, on the cores in this process's affinity mask."""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import yaml

from options import ROOT
from workload import Config

WARMUP_ITERATIONS = 10
# By default glibc returns large tensors to the kernel, and each of PyTorch's steps pays for the page faults.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}


@dataclass(frozen=True)
class Turn:
    samples_per_second: float
    software: str
    etl_share: float | None = None
    peak_memory_bytes: int | None = None


@dataclass(frozen=True)
class Log:
    """What one run of Tutti left."""

    ranks: list[list[Config]]
    process_seconds: float
    left_checkpoints: bool
    profile: Config  # empty unless the run was profiled

    def events(self, kind: str) -> list[list[Config]]:
        return [[event for event in rank if event["event"] == kind] for rank in self.ranks]

    def software(self) -> str:
        start = self.events("start")[0][0]
        where = start.get("gpu") or f"{start['vector_level']}, BLIS kernel {start['blis_kernel']}"
        return f"Tutti {start['version']} ({where})"

    def turn(self, warmup: int) -> Turn:
        """All ranks' samples over the slowest rank's time, with the largest ETL share and memory of any rank."""
        timed = [rank[warmup:] for rank in self.events("iteration")]
        seconds = max(total(rank, "iteration_ms") for rank in timed) / 1000
        return Turn(
            samples_per_second=sum(total(rank, "samples") for rank in timed) / seconds,
            software=self.software(),
            etl_share=max(total(rank, "etl_ms") / total(rank, "iteration_ms") for rank in timed),
            peak_memory_bytes=max(rank[0]["peak_memory_bytes"] for rank in self.events("end")),
        )


@dataclass(frozen=True)
class Tutti:
    ranks: int
    threads: int

    def __str__(self) -> str:
        return f"Tutti, {layout(self.ranks, self.threads)}"

    def run(self, config: Config, iterations: int, warmup: int = WARMUP_ITERATIONS) -> Turn:
        return self.train(config, warmup + iterations).turn(warmup)

    def train(self, config: Config, iterations: int, parent: Path | None = None) -> Log:
        with tempfile.TemporaryDirectory(dir=parent) as folder:
            run_file, output = Path(folder, "bench.yaml"), Path(folder, "out")
            job = {"checkpoint": False, **config, "train": {"iterations": iterations}, "output": str(output)}
            run_file.write_text(yaml.safe_dump(job))
            launcher = [str(ROOT / "launch/tutti-mpirun"), f"--ranks-per-node={self.ranks}"]
            start = time.perf_counter()
            execute([*launcher, "train", str(run_file)], {"OMP_NUM_THREADS": str(self.threads)})
            seconds = time.perf_counter() - start
            metrics = [read_events(output / f"metrics/rank-{rank}.jsonl") for rank in range(self.ranks)]
            ops = output / "profile/ops.json"
            profile = json.loads(ops.read_text()) if ops.exists() else {}
            return Log(metrics, seconds, any(output.glob("checkpoints/*")), profile)


@dataclass(frozen=True)
class PyTorch:
    ranks: int
    threads: int
    compiled: bool
    # A turn that would take longer has fewer iterations.
    max_seconds: float = math.inf

    def __str__(self) -> str:
        name = "PyTorch DDP" if self.ranks > 1 else "PyTorch"
        return f"{name}, {layout(self.ranks, self.threads)}" + (", compiled" if self.compiled else "")

    def run(self, config: Config, iterations: int, warmup: int = WARMUP_ITERATIONS) -> Turn:
        job = vars(self) | {"config": config, "warmup": warmup, "iterations": iterations}
        environment = {
            "OMP_NUM_THREADS": str(self.threads),
            "MKL_NUM_THREADS": str(self.threads),
            "GLOO_SOCKET_IFNAME": "lo",
            **KEEP_FREED_MEMORY,
        }
        output = execute([sys.executable, str(ROOT / "tests/bench/torch_train.py")], environment, json.dumps(job))
        return Turn(**json.loads(output.splitlines()[-1]))


Contestant = Tutti | PyTorch


def layout(ranks: int, threads: int) -> str:
    return f"{ranks} rank{'s' * (ranks > 1)} x {threads} thread{'s' * (threads > 1)}"


def execute(command: list[str], environment: dict[str, str], stdin: str = "") -> str:
    return subprocess.run(
        command, env=os.environ | environment, input=stdin, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def read_events(file: Path) -> list[Config]:
    return [json.loads(line) for line in file.read_text().splitlines()]


def total(events: list[Config], field: str) -> float:
    return float(sum(event[field] for event in events))

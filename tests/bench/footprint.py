"""Compares a job's peak memory with PyTorch DDP's, and times a job of one iteration. Prints a Markdown table."""

import argparse
import contextlib
import functools
import os
import re
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import report
from contestants import PyTorch, Tutti
from experiment import conduct, iterations_in, runnable, take_cores
from options import DEFAULT_WORKLOADS, run_file

RANKS = 2
SHORT_JOBS = 3

Result = TypeVar("Result")


def descendants(pid: int) -> list[int]:
    children: list[int] = []
    with contextlib.suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            children += map(int, (task / "children").read_text().split())
    return children + [pid for child in children for pid in descendants(child)]


def proportional_kib(pid: int) -> int:
    """A page that several processes share counts once in their sum."""
    with contextlib.suppress(OSError):
        if found := re.search(r"^Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.MULTILINE):
            return int(found[1])
    return 0


def peak_mib(job: Callable[[], Result]) -> tuple[Result, float]:
    """Of all the processes that it starts, the launcher's too."""
    peak = 0
    with ThreadPoolExecutor(1) as pool:
        turn = pool.submit(job)
        while not turn.done():
            peak = max(peak, sum(map(proportional_kib, descendants(os.getpid()))))
            time.sleep(0.05)
    return turn.result(), peak / 1024


def measure(options: argparse.Namespace, scratch: Path) -> None:
    take_cores(RANKS)
    tutti, peer = Tutti(RANKS, 1), PyTorch(RANKS, 1, compiled=False, max_seconds=1)
    print("| Workload | Tutti, MiB | PyTorch DDP, MiB | Ratio | A job of one iteration, s |\n|---|--:|--:|--:|--:|")
    for path in options.workloads or map(run_file, DEFAULT_WORKLOADS):
        config = runnable(path, RANKS, "cpu", scratch)
        iterations = iterations_in(0.5, tutti, config)
        ours, theirs = (peak_mib(functools.partial(each.run, config, iterations))[1] for each in (tutti, peer))
        seconds = statistics.median(tutti.train(config, 1).process_seconds for _ in range(SHORT_JOBS))
        cells = [f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.2f}", f"{seconds:.2f}"]
        print(report.line(path.stem, *cells), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", type=run_file, metavar="WORKLOAD", help="default: the six in configs/")
    sys.exit(conduct(measure, parser.parse_args()))

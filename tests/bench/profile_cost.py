#!/usr/bin/python3
"""Times training with --profile and without, in alternating turns, and prints a Markdown table."""

import argparse
import statistics
import sys
from pathlib import Path

import report
from contestants import Log, Tutti
from experiment import conduct, iterations_in, lay_out, runnable
from options import DEFAULT_WORKLOADS, add_turn_options, count, run_file

PROFILER_WARMUP = 3


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, epilog="TUTTI names the program (default: build/tutti).")
    parser.add_argument(
        "workloads",
        nargs="*",
        type=run_file,
        metavar="WORKLOAD",
        help=f"a run file, or the name of one in configs/ (default: {' '.join(DEFAULT_WORKLOADS)})",
    )
    add_turn_options(parser, rounds=3, seconds=1)
    parser.add_argument("--ranks", type=count, help="default: one for each core, or one on a GPU")
    options = parser.parse_args()
    if options.rounds < 2:
        parser.error("--rounds must be 2 or more, to give an error")
    options.workloads = options.workloads or [run_file(name) for name in DEFAULT_WORKLOADS]
    return options


def times(log: Log, field: str) -> list[float]:
    return [event[field] for rank in log.events("iteration") for event in rank[PROFILER_WARMUP:]]


def op_ms(log: Log) -> float:
    """Of one iteration."""
    return float(sum(op["total_ms"] for op in log.profile["ops"] if op["pass"] != "sync") / log.profile["iterations"])


def row(workload: Path, tutti: Tutti, options: argparse.Namespace, scratch: Path) -> tuple[str, str]:
    config = runnable(workload, tutti.ranks, options.device, scratch)
    iterations = iterations_in(options.seconds, tutti, config)
    pairs = []
    for number in range(options.rounds):
        # Each side goes first in turn, so that a steady drift cancels.
        logs = {on: tutti.train(config | {"profile": on}, iterations) for on in (number % 2 == 0, number % 2 == 1)}
        pairs.append((logs[False], logs[True]))
    medians = [[statistics.median(times(log, "iteration_ms")) for log in pair] for pair in pairs]
    line = report.line(
        workload.stem,
        f"{min(op_ms(on) / statistics.fmean(times(on, 'compute_ms')) for _, on in pairs):.1%}",
        *(f"{statistics.fmean(side):.3f}" for side in zip(*medians, strict=True)),
        *report.cost_and_error(medians),
    )
    return line, pairs[0][0].software()


def measure(options: argparse.Namespace, scratch: Path) -> None:
    tutti = lay_out(options)
    print("| Workload | Coverage | Iteration, ms | With --profile | Cost | Error |\n|---|--:|--:|--:|--:|--:|")
    software = ""
    for workload in options.workloads:
        line, software = row(workload, tutti, options, scratch)
        print(line, flush=True)
    print(
        f"\n{tutti}; {options.rounds} pairs of turns. Coverage is the ops' time over compute time, in the worst turn.",
        "Cost is the geometric mean over the pairs of median iterations, and Error is twice its standard error.",
        report.setting([software], tutti.ranks * tutti.threads),
        sep="\n",
    )


if __name__ == "__main__":
    sys.exit(conduct(measure, parse_options()))

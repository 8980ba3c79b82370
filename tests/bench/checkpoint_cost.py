#!/usr/bin/python3
"""Times training with checkpoints and without, in alternating turns, and prints a Markdown table."""

import argparse
import math
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

import report
from contestants import Log
from experiment import conduct, iterations_in, lay_out, runnable
from options import count, tutti_parser
from workload import BadWorkloadError

Pair = tuple[Log, Log]


def parse_options() -> argparse.Namespace:
    parser = tutti_parser(__doc__, workload="convnet", rounds=8, seconds=22)
    parser.add_argument("--every", type=count, default=5, help="seconds between checkpoints (default: 5)")
    parser.add_argument("--folder", type=Path, help="on the disk to write to (default: the temporary folder)")
    options = parser.parse_args()
    if options.rounds < 2:
        parser.error("--rounds must be 2 or more, to give an error")
    if options.seconds < 2 * options.every:
        parser.error("--seconds must be at least twice --every, so that a turn holds checkpoints")
    return options


def wall_seconds(log: Log) -> float:
    return max(float(rank[0]["seconds"]) for rank in log.events("end"))


def iteration_ms(log: Log) -> list[float]:
    return [event["iteration_ms"] for event in log.events("iteration")[0]]


def relative_wall_time(log: Log, interval: float) -> float:
    """Wall time over what it would be if each iteration took the median of its interval, which follows the machine."""
    times = iteration_ms(log)
    length = math.ceil(len(times) / max(1, round(wall_seconds(log) / interval)))
    intervals = [times[start : start + length] for start in range(0, len(times), length)]
    return 1000 * wall_seconds(log) / sum(len(part) * statistics.median(part) for part in intervals)


def measures(interval: float) -> dict[str, Callable[[Log], float]]:
    return {
        "Whole process, s": lambda log: log.process_seconds,
        "Training's wall time, s": wall_seconds,
        "Mean iteration, ms": lambda log: statistics.fmean(iteration_ms(log)),
        "Median iteration, ms": lambda log: statistics.median(iteration_ms(log)),
        "Wall time over median iterations": lambda log: relative_wall_time(log, interval),
    }


def row(name: str, measure: Callable[[Log], float], pairs: list[Pair]) -> str:
    values = [(measure(off), measure(on)) for off, on in pairs]
    means = (f"{statistics.fmean(side):.3f}" for side in zip(*values, strict=True))
    return report.line(name, *means, *report.cost_and_error(values))


def measure(options: argparse.Namespace, scratch: Path) -> None:
    tutti = lay_out(options)
    config = runnable(options.workload, tutti.ranks, options.device, scratch)
    sides = {"off": config, "on": config | {"checkpoint": {"every": f"{options.every}s"}}}
    iterations = iterations_in(options.seconds, tutti, config)

    pairs: list[Pair] = []
    for number in range(1, options.rounds + 1):
        # Each side goes first in turn, so that a steady drift cancels.
        order = sorted(sides, reverse=number % 2 == 0)
        logs = {side: tutti.train(sides[side], iterations, options.folder) for side in order}
        if not logs["on"].left_checkpoints:
            raise BadWorkloadError("the turn with checkpoints left none; raise --seconds")
        pairs.append((logs["off"], logs["on"]))
        print(f"round {number}:", *(f"{side} {wall_seconds(logs[side]):.2f} s" for side in sides), file=sys.stderr)

    print(f"| Measure | No checkpoints | Every {options.every} s | Cost | Error |\n|---|--:|--:|--:|--:|")
    for name, function in measures(options.every).items():
        print(row(name, function, pairs))
    print(
        f"\n{options.workload.stem}; {tutti}; {options.rounds} pairs of turns of {iterations:,} iterations.",
        "Cost is the geometric mean over the pairs, and Error is twice its standard error.",
        "The last row cancels changes in the machine's speed. It shows pauses, but not a slowing of most iterations.",
        report.setting([pairs[0][0].software()], tutti.ranks * tutti.threads),
        sep="\n",
    )


if __name__ == "__main__":
    sys.exit(conduct(measure, parse_options()))

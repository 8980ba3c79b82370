"""Gives the contestants turns on each workload, so that a machine's changing speed affects them alike."""

import argparse
import sys
from pathlib import Path

import report
import synthetic
from contestants import Contestant, PyTorch, Tutti
from experiment import conduct, iterations_in, take_cores
from options import parse_options
from workload import Config, load_workload, placed, uses_tf32

# As a multiple of Tutti's turn.
LONGEST_TURN = 3


def line_up(cores: int, compiled: bool, device: str, seconds: float) -> list[Contestant]:
    layouts = dict.fromkeys([(1, cores)] if device == "cuda" else [(cores, 1), (1, cores)])
    modes = [False, True] if compiled else [False]
    peers = [PyTorch(*layout, mode, LONGEST_TURN * seconds) for layout in layouts for mode in modes]
    return [*(Tutti(*layout) for layout in layouts), *peers]


def race(name: str, config: Config, contestants: list[Contestant], rounds: int, seconds: float) -> report.Results:
    iterations = iterations_in(seconds, contestants[0], config)
    results: report.Results = {contestant: [] for contestant in contestants}
    for number in range(1, rounds + 1):
        for contestant, turns in results.items():
            turns.append(contestant.run(config, iterations))
            print(f"{name}, round {number}: {contestant}: {report.speed(turns[-1]):,.0f} samples/s", file=sys.stderr)
    return results


def title(name: str, config: Config, is_synthetic: bool) -> str:
    precision = config.get("precision", "fp32")
    notes = {precision: precision != "fp32", "TF32": uses_tf32(config), "synthetic data": is_synthetic}
    return ", ".join([name, *(note for note, applies in notes.items() if applies)])


def compare(options: argparse.Namespace, scratch: Path) -> None:
    cores = take_cores(options.cores)
    workloads = [(path, load_workload(path, cores)) for path in options.workloads]
    contestants = line_up(cores, options.compile, options.device, options.seconds)
    table = [report.HEADER]
    for path, as_written in workloads:
        config = placed(as_written, options.device, options.precision, options.tf32)
        is_synthetic = options.synthetic or synthetic.is_needed(path, config)
        if is_synthetic:
            config = synthetic.substitute(config, scratch)
        name = title(path.stem, config, is_synthetic)
        results = race(name, config, contestants, options.rounds, options.seconds)
        table.append(report.rows(name, results))
    print(*table, report.footer(results, cores, options.rounds), sep="\n")


if __name__ == "__main__":
    sys.exit(conduct(compare, parse_options()))

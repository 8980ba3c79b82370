"""Gives the contestants turns on each workload, so that a machine's changing speed affects them alike."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import machine
import report
import synthetic
from contestants import Contestant, PyTorch, Tutti
from options import parse_options
from workload import BadWorkloadError, Config, load_workload, placed, uses_tf32

DEFAULT_MAX_CORES = 8
MIN_ITERATIONS = 10


def line_up(cores: int, compiled: bool, device: str) -> list[Contestant]:
    layouts = dict.fromkeys([(1, cores)] if device == "cuda" else [(cores, 1), (1, cores)])
    modes = [False, True] if compiled else [False]
    return [*(Tutti(*layout) for layout in layouts), *(PyTorch(*layout, mode) for layout in layouts for mode in modes)]


def race(name: str, config: Config, contestants: list[Contestant], rounds: int, seconds: float) -> report.Results:
    trial = contestants[0].run(config, MIN_ITERATIONS)
    iterations = max(MIN_ITERATIONS, round(seconds * trial.samples_per_second / config["data"]["batch_size"]))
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
    available = machine.physical_cores()
    cores = options.cores or min(len(available), DEFAULT_MAX_CORES)
    if cores > len(available):
        raise BadWorkloadError(f"--cores {cores}: only {len(available)} physical cores are available")
    os.sched_setaffinity(0, available[:cores])

    workloads = [(path.stem, load_workload(path, cores)) for path in options.workloads]
    contestants = line_up(cores, options.compile, options.device)
    table = [report.HEADER]
    for stem, as_written in workloads:
        config = placed(as_written, options.device, options.precision, options.tf32)
        if options.synthetic:
            config = synthetic.substitute(config, scratch)
        name = title(stem, config, options.synthetic)
        results = race(name, config, contestants, options.rounds, options.seconds)
        table.append(report.rows(name, results))
    print(*table, report.footer(results, cores, options.rounds), sep="\n")


def main() -> int:
    try:
        with tempfile.TemporaryDirectory() as scratch:
            compare(parse_options(), Path(scratch))
    except BadWorkloadError as error:
        print(f"bench: error: {error}", file=sys.stderr)
        return 2
    except subprocess.CalledProcessError as error:
        print(f"bench: error: status {error.returncode} from {' '.join(error.cmd)}", file=sys.stderr)
        return 2 if error.returncode == 2 else 1
    return 0


if __name__ == "__main__":
    sys.exit(main())

"""What the benchmark's commands share."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import machine
import synthetic
from contestants import Contestant, Tutti
from workload import BadWorkloadError, Config, load_workload, placed

DEFAULT_MAX_CORES = 8
MIN_ITERATIONS = 10


def take_cores(wanted: int | None) -> int:
    """Binds this process, and so every turn, to that many physical cores."""
    available = machine.physical_cores()
    cores = wanted or min(len(available), DEFAULT_MAX_CORES)
    if cores > len(available):
        raise BadWorkloadError(f"--cores {cores}: only {len(available)} physical cores are available")
    os.sched_setaffinity(0, available[:cores])
    return cores


def lay_out(options: argparse.Namespace) -> Tutti:
    cores = take_cores(options.cores)
    ranks = options.ranks or (1 if options.device == "cuda" else cores)
    if cores % ranks:
        raise BadWorkloadError(f"--ranks {ranks} does not divide the {cores} cores; change it, or --cores")
    return Tutti(ranks, cores // ranks)


def runnable(path: Path, ranks: int, device: str, scratch: Path) -> Config:
    """The workload on that device, with random data if its own is missing."""
    config = placed(load_workload(path, ranks), device, None, False)
    return synthetic.substitute(config, scratch) if synthetic.is_needed(path, config) else config


def iterations_in(seconds: float, contestant: Contestant, config: Config) -> int:
    trial = contestant.run(config, MIN_ITERATIONS)
    return max(MIN_ITERATIONS, round(seconds * trial.samples_per_second / int(config["data"]["batch_size"])))


def conduct(experiment: Callable[[argparse.Namespace, Path], None], options: argparse.Namespace) -> int:
    """Runs the experiment with a scratch folder, and returns the exit status."""
    try:
        with tempfile.TemporaryDirectory() as scratch:
            experiment(options, Path(scratch))
    except (BadWorkloadError, OSError) as error:
        print(f"bench: error: {error}", file=sys.stderr)
        return 2
    except subprocess.CalledProcessError as error:
        print(f"bench: error: status {error.returncode} from {' '.join(map(str, error.cmd))}", file=sys.stderr)
        return 2 if error.returncode == 2 else 1
    return 0

"""Compares captured models with eager PyTorch on two cores, in speed and peak memory. Prints a Markdown table."""

import argparse
import functools
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import torch

import report
import tutti
from captured_run import captured_run
from experiment import conduct, take_cores
from footprint import peak_mib
from published_models import MODELS

CORES = 2
WARM_UP, SECONDS = 3, 3.0


def pytorch_speed(name: str, seconds: float) -> float:
    """One process with its batch in memory, a fused optimizer, and channels-last images."""
    torch.set_num_threads(CORES)
    model, batch, _, loss = MODELS[name]()
    is_real = not any(parameter.is_complex() for parameter in model.parameters())
    if is_real and max(parameter.dim() for parameter in model.parameters()) == 4:
        model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=is_real)
    times: list[float] = []
    while len(times) <= WARM_UP or sum(times[WARM_UP:]) < seconds:
        start = time.perf_counter()
        loss(model, batch).backward()
        optimizer.step()
        optimizer.zero_grad()
        times.append(time.perf_counter() - start)
    return len(next(iter(batch.values()))) / statistics.mean(times[WARM_UP:])


def in_own_process(name: str, seconds: float) -> float:
    words = [sys.executable, __file__, name, f"--peer={seconds}"]
    return float(subprocess.run(words, check=True, stdout=subprocess.PIPE).stdout)


def tutti_speed(settings: dict[str, Any], samples: float) -> float:
    batch_size: int = settings["data"]["batch_size"]
    length = {"iterations": WARM_UP + 1 + round(samples / batch_size)}
    run = tutti.train(settings | {"train": length}, ranks=CORES, overwrite=True, quiet=True)
    return (
        1000 * batch_size / float(statistics.mean(step["iteration_ms"] for step in run.events("iteration")[WARM_UP:]))
    )


def measure(options: argparse.Namespace, scratch: Path) -> None:
    take_cores(CORES)
    print(report.line("Model", "Tutti, samples/s", "PyTorch, samples/s", "Ratio", "Tutti, MiB", "PyTorch, MiB"))
    print(report.line("---", *["--:"] * 5))
    for name in options.models or MODELS:
        settings = captured_run(MODELS[name](), scratch / name) | {"device": "cpu", "output": scratch / name / "out"}
        theirs = in_own_process(name, SECONDS)
        ours = tutti_speed(settings, SECONDS * theirs)
        # Watching the memory slows a job down, so that has runs of its own.
        _, their_mib = peak_mib(functools.partial(in_own_process, name, 0))
        _, our_mib = peak_mib(functools.partial(tutti_speed, settings, 0))
        cells = [f"{ours:,.1f}", f"{theirs:,.1f}", f"{ours / theirs:.2f}", f"{our_mib:,.0f}", f"{their_mib:,.0f}"]
        print(report.line(name, *cells), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"some of {', '.join(MODELS)}")
    parser.add_argument("--peer", type=float, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(MODELS):
        parser.error(f"there is no model called {', '.join(sorted(unknown))}")
    if arguments.peer is not None:
        print(pytorch_speed(arguments.models[0], arguments.peer))
    else:
        sys.exit(conduct(measure, arguments))

"""Compares captured models with eager PyTorch on two cores, in speed and peak memory. Prints a Markdown table."""

import argparse
import contextlib
import functools
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import h5py
import torch

import report
import tutti
from experiment import conduct, take_cores
from footprint import peak_mib
from published_models import MODELS

CORES = 2
WARM_UP, SECONDS = 3, 3.0


def pytorch_speed(name: str) -> float:
    """One process with its batch in memory, a fused optimizer, and channels-last images."""
    torch.set_num_threads(CORES)
    model, batch, _, loss = MODELS[name]()
    is_real = not any(parameter.is_complex() for parameter in model.parameters())
    if is_real and max(parameter.dim() for parameter in model.parameters()) == 4:
        model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=is_real)
    times: list[float] = []
    while len(times) < 2 * WARM_UP or sum(times[WARM_UP:]) < SECONDS:
        start = time.perf_counter()
        loss(model, batch).backward()
        optimizer.step()
        optimizer.zero_grad()
        times.append(time.perf_counter() - start)
    return len(next(iter(batch.values()))) / statistics.mean(times[WARM_UP:])


def in_own_process(name: str) -> float:
    return float(subprocess.run([sys.executable, __file__, "--peer", name], check=True, stdout=subprocess.PIPE).stdout)


def captured_run(name: str, folder: Path) -> dict[str, Any]:
    model, batch, inputs, loss = MODELS[name]()
    example = {field: values[:2] for field, values in batch.items()}
    with contextlib.redirect_stdout(sys.stderr):
        tutti.capture(model, folder / "model.tutti", example=example, inputs=inputs, loss=loss)
    with h5py.File(folder / "data.h5", "w") as file:
        for field, values in batch.items():
            file[field] = values.numpy()
    fields = {field: {"dataset": field} for field in batch}
    return {
        "model": {"file": folder / "model.tutti"},
        "data": {"train": folder / "data.h5", "fields": fields, "batch_size": len(batch[inputs[0]])},
        "optimizer": {"type": "adamw", "lr": 1e-4},
        "device": "cpu",
        "checkpoint": False,
        "output": folder / name,
    }


def measure(options: argparse.Namespace, scratch: Path) -> None:
    take_cores(CORES)
    print(report.line("Model", "Tutti, samples/s", "PyTorch, samples/s", "Ratio", "Tutti, MiB", "PyTorch, MiB"))
    print(report.line("---", *["--:"] * 5))
    for name in options.models or MODELS:
        settings = captured_run(name, scratch)
        theirs, their_mib = peak_mib(functools.partial(in_own_process, name))
        batch_size = settings["data"]["batch_size"]
        settings["train"] = {"iterations": WARM_UP + max(WARM_UP, round(SECONDS * theirs / batch_size))}
        run, our_mib = peak_mib(functools.partial(tutti.train, settings, ranks=CORES, quiet=True))
        ours = 1000 * batch_size / statistics.mean(step["iteration_ms"] for step in run.events("iteration")[WARM_UP:])
        cells = [f"{ours:,.1f}", f"{theirs:,.1f}", f"{ours / theirs:.2f}", f"{our_mib:,.0f}", f"{their_mib:,.0f}"]
        print(report.line(name, *cells), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"some of {', '.join(MODELS)}")
    parser.add_argument("--peer", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(MODELS):
        parser.error(f"there is no model called {', '.join(sorted(unknown))}")
    if arguments.peer:
        print(pytorch_speed(arguments.peer))
    else:
        sys.exit(conduct(measure, arguments))

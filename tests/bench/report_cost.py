#!/usr/bin/python3
"""Times `tutti report` on made-up metrics of very long and very wide runs, and prints a Markdown table."""

import argparse
import json
import math
import os
import random
import resource
import subprocess
import sys
from pathlib import Path

import machine
from experiment import conduct
from options import PROGRAM

# Iterations and ranks.
SHAPES = ((1_000, 2), (1_000_000, 2), (1_000, 512), (1_000_000, 512))


def write_metrics(path: Path, iterations: int, ranks: int) -> None:
    generator = random.Random(0)
    start = {"event": "start", "ranks": ranks, "train_samples": 10**7, "batch_size": 32 * ranks}
    with path.open("w") as file:
        print(json.dumps(start), file=file)
        for iteration in range(1, iterations + 1):
            compute, loss = 60 + generator.random(), 3 / math.log(iteration + 2) + generator.random() / 10
            file.write(
                f'{{"event":"iteration","iteration":{iteration},"epoch":1,"samples":32,"etl_ms":0.021000,'
                f'"compute_ms":{compute:.6f},"sync_ms":3.180000,"iteration_ms":{compute + 3.3:.6f},"wait_ms":1.000000,'
                f'"transfer_ms":2.180000,"sent_bytes":7500000,"read_ms":0.100000,"decode_ms":0.200000,'
                f'"transform_ms":0.300000,"lr":0.001,"score":{loss},"averaged_score":{loss}}}\n'
            )
        print(json.dumps({"event": "end", "status": "complete", "iteration": iterations}), file=file)


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(_: argparse.Namespace, scratch: Path) -> None:
    print("| Iterations | Ranks | Metrics, GB | CPU seconds | Page, KB |\n|--:|--:|--:|--:|--:|")
    for iterations, ranks in SHAPES:
        output = scratch / f"{iterations}-{ranks}"
        first = output / "metrics" / "rank-0.jsonl"
        first.parent.mkdir(parents=True)
        write_metrics(first, iterations, ranks)
        for rank in range(1, ranks):
            os.link(first, first.with_name(f"rank-{rank}.jsonl"))
        before = cpu_seconds()
        subprocess.run([PROGRAM, "report", str(output), "--no-evaluate"], check=True, stdout=subprocess.DEVNULL)
        seconds, page = cpu_seconds() - before, (output / "report.html").stat().st_size
        gigabytes = ranks * first.stat().st_size / 1e9
        print(f"| {iterations:,} | {ranks} | {gigabytes:.3g} | {seconds:.2f} | {page / 1000:.0f} |", flush=True)
    print(f"\n{machine.processor()}. The ranks' files are links to one, which is in the page cache.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, epilog="TUTTI names the program (default: build/tutti).")
    sys.exit(conduct(measure, parser.parse_args()))

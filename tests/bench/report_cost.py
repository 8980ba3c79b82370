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
from collections.abc import Iterator
from pathlib import Path

import machine
from experiment import conduct
from options import PROGRAM

# Iterations, ranks, and whether the metrics thin out as they do by default.
SHAPES = ((10**6, 2, True), (10**6, 1024, True), (10**9, 1024, True), (10**6, 512, False))


def stretches(iterations: int, dense: int) -> Iterator[tuple[int, int]]:
    """Each event's iteration, and how many it stands for."""
    done = 0
    while done < iterations:
        period = 1 if done < dense else 2 ** done.bit_length() * 4 // dense
        count = min(period, iterations - done)
        done += count
        yield done, count


def write_metrics(path: Path, rank: int, ranks: int, iterations: int, dense: int) -> None:
    """Rank 300 is slow throughout, and rank 700 stalls once."""
    generator = random.Random(rank)
    start = {"event": "start", "ranks": ranks, "host": f"node{rank // 4}", "train_samples": 10**7}
    with path.open("w") as file:
        print(json.dumps(start | {"batch_size": 32 * ranks}), file=file)
        for iteration, count in stretches(iterations, dense):
            compute = (70 if rank == 300 else 60) + generator.random()
            loss, wait = 3 / math.log(iteration + 2) + generator.random() / 10, 71 - compute
            file.write(
                f'{{"event":"iteration","iteration":{iteration},"epoch":1,"samples":32,"etl_ms":0.021000,'
                f'"compute_ms":{compute:.6f},"sync_ms":{wait + 2:.6f},"iteration_ms":73.100000,"wait_ms":{wait:.6f},'
                f'"transfer_ms":2.000000,"sent_bytes":7500000,"read_ms":0.100000,"decode_ms":0.200000,'
                f'"transform_ms":0.300000,"lr":0.001,"score":{loss},"averaged_score":{loss}'
            )
            if count > 1:
                stalls = iteration - count < iterations // 2 <= iteration
                file.write(
                    f',"iterations":{count},"mean_iteration_ms":73.100000,"mean_etl_ms":0.021000,'
                    f'"mean_compute_ms":{compute:.6f},"mean_sync_ms":{wait + 2:.6f},"mean_wait_ms":{wait:.6f},'
                    f'"mean_samples":32,"mean_sent_bytes":7500000,"max_iteration_ms":{75 + 900 * stalls:.6f},'
                    f'"slowest_iteration":{iterations // 2 if stalls else iteration},'
                    f'"slowest_etl_ms":{900 * (stalls and rank == 700):.6f},"slowest_compute_ms":{compute + 1:.6f}'
                )
            file.write("}\n")
        print(json.dumps({"event": "end", "status": "complete", "iteration": iterations}), file=file)


def write_folder(output: Path, iterations: int, ranks: int, thins_out: bool) -> int:
    """Gives the bytes. Files that do not thin out are links to one."""
    paths = [output / "metrics" / f"rank-{rank}.jsonl" for rank in range(ranks)]
    paths[0].parent.mkdir(parents=True)
    write_metrics(paths[0], 0, ranks, iterations, 2**16 if thins_out else iterations)
    for rank in range(1, ranks):
        if thins_out:
            write_metrics(paths[rank], rank, ranks, iterations, min(2**16, 2**18 // ranks))
        else:
            os.link(paths[0], paths[rank])
    return sum(path.stat().st_size for path in paths)


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(_: argparse.Namespace, scratch: Path) -> None:
    print("| Iterations | Ranks | `metrics_every` | Metrics, GB | CPU seconds | Page, KB |\n|--:|--:|---|--:|--:|--:|")
    for iterations, ranks, thins_out in SHAPES:
        output = scratch / f"{iterations}-{ranks}"
        size = write_folder(output, iterations, ranks, thins_out)
        before = cpu_seconds()
        subprocess.run([PROGRAM, "report", str(output), "--no-evaluate"], check=True, stdout=subprocess.DEVNULL)
        seconds, page = cpu_seconds() - before, (output / "report.html").stat().st_size
        shape = f"{iterations:,} | {ranks:,} | {'auto' if thins_out else 1}"
        print(f"| {shape} | {size / 1e9:.3g} | {seconds:.1f} | {page / 1000:.0f} |", flush=True)
    print(f"\n{machine.processor()}. The files are in the page cache.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, epilog="TUTTI names the program (default: build/tutti).")
    sys.exit(conduct(measure, parser.parse_args()))

#!/usr/bin/python3
"""Counts what a job asks of the file system, with each rank as a node of its own, and prints a Markdown table.

TUTTI names the program; build/tutti by default.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

HERE = Path(__file__).resolve().parent
PROGRAM = Path(os.environ.get("TUTTI") or HERE.parents[1] / "build" / "tutti").resolve()
FILES = {"train": 128, "validation": 8}
ROWS = 250
FEATURES = 128
CHUNK_ROWS = 25
BATCH = 300  # which most rank counts do not divide, and which leaves a short last batch
CACHED, STREAMED = "1GiB", "4MiB"


def write_shards(folder: Path) -> int:
    """Gives the bytes of all the files."""
    folder.mkdir()
    random = np.random.default_rng(0)
    for split, count in FILES.items():
        for number in range(count):
            with h5py.File(folder / f"{split}-{number}.h5", "w") as file:
                values = random.normal(size=(ROWS, FEATURES)).astype("f4")
                file.create_dataset("features", data=values, chunks=(CHUNK_ROWS, FEATURES), compression="gzip")
                file["labels"] = random.integers(3, size=ROWS)
    return sum(path.stat().st_size for path in folder.iterdir())


def count_job(folder: Path, nodes: int, memory: str, epochs: int) -> NDArray[np.int64]:
    """Gives the four numbers of counting_calls.c for each rank."""
    data = {split: f"shards/{split}-*.h5" for split in FILES} | {
        "input": {"dataset": "features"},
        "target": {"dataset": "labels"},
        "batch_size": BATCH,
        "memory": memory,
        "threads": 1,
        "prefetch": 1,
    }
    run = {
        "data": data,
        "model": [{"linear": {"units": 3}}],
        "loss": "cross_entropy",
        "optimizer": {"type": "sgd", "lr": 0.01},
        "sync": {"average": "parameters", "every": 50},  # ranks that share cores should seldom wait for each other
        "train": {"epochs": epochs},
        "output": f"out-{nodes}-{memory}-{epochs}",
    }
    (folder / "job.yaml").write_text(json.dumps(run))
    environment = os.environ | {
        "TUTTI_NODES": ",".join(map(str, range(nodes))),
        "OMP_NUM_THREADS": "1",
        "OMPI_MCA_mpi_yield_when_idle": "1",
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    }
    launcher = ["mpirun", "--oversubscribe", "-n", str(nodes), "env", f"LD_PRELOAD={folder / 'counting_calls.so'}"]
    words = [*launcher, str(PROGRAM), "train", "job.yaml"]
    result = subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(result.stdout + result.stderr)
    return np.stack([np.fromfile(folder / f"counts-{rank}", np.int64) for rank in range(nodes)])


def print_row(what: str, counts: NDArray[np.int64], data_bytes: int) -> None:
    (opens, look_ups, listings, read), (most_opens, _, _, most_read) = counts.sum(axis=0), counts.max(axis=0)
    job = f"{opens:,} | {look_ups:,} | {listings:,} | {read / data_bytes:.2f}"
    print(f"| {len(counts)} | {what} | {job} | {most_opens:,} | {most_read / data_bytes:.3f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nodes", type=int, nargs="*", default=[2, 4, 16, 64])
    node_counts = parser.parse_args().nodes
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        compiler = [os.environ.get("CC", "cc"), "-shared", "-fPIC", str(HERE / "counting_calls.c")]
        subprocess.run([*compiler, "-o", str(folder / "counting_calls.so"), "-ldl"], check=True)
        data_bytes = write_shards(folder / "shards")
        print(f"{sum(FILES.values())} files of {data_bytes / 1e6:.1f} MB in all. Bytes are in multiples of that.\n")
        print("| Nodes | What | Opens | Look-ups | Listings | Bytes | A rank's most opens | A rank's most bytes |")
        print("|--:|---|--:|--:|--:|--:|--:|--:|")
        for nodes in node_counts:
            print_row("Cached: the whole job", count_job(folder, nodes, CACHED, 1), data_bytes)
            one, three = (count_job(folder, nodes, STREAMED, epochs) for epochs in (1, 3))
            print_row("Streamed: a job of one epoch", one, data_bytes)
            print_row("Streamed: each further epoch", (three - one) // 2, data_bytes)


if __name__ == "__main__":
    main()

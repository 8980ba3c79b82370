"""Counts what the busiest rank sends and holds, with each rank a simulated node, and prints a Markdown table.

Open MPI's monitoring does the counting, so the messages within its own collectives count too.
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path

import h5py
import numpy as np

TUTTI = os.environ.get("TUTTI") or str(Path(__file__).resolve().parents[2] / "build/tutti")
WIDTH, LAYERS, LOCAL_BATCH = 512, 8, 2
SHORT, LONG = 1, 3


def train(folder: Path, ranks: int, iterations: int) -> tuple[list[int], list[int], int]:
    """The messages and the bytes of each rank, and the largest peak of resident memory."""
    job = {
        "data": {"train": "data.h5", "input": {"dataset": "x"}, "target": {"dataset": "y"}},
        "model": [{"linear": {"units": WIDTH}}] * LAYERS,
        "loss": "mse",
        "optimizer": {"type": "sgd", "lr": 0.001},
        "train": {"iterations": iterations},
        "output": "out",
    }
    (folder / "run.yaml").write_text(json.dumps(job))
    settings = {
        "pml": "ob1,monitoring",
        "pml_monitoring_enable": "1",
        "pml_monitoring_enable_output": "3",
        "pml_monitoring_filename": str(folder / "sent"),
        "mpi_yield_when_idle": "1",
    }
    environment = {f"OMPI_MCA_{key}": value for key, value in settings.items()} | {
        "TUTTI_NODES": ",".join(map(str, range(ranks))),
        "TUTTI_ROLL_CALL": "off",  # its heartbeats go by the clock
        "OMP_NUM_THREADS": "1",
    }
    launch = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", str(ranks)]
    command = [TUTTI, "train", "run.yaml", "--overwrite", f"--set=data.batch_size_per_rank={LOCAL_BATCH}"]
    done = subprocess.run([*launch, *command], cwd=folder, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(done.stderr)

    messages, sent, peaks = [], [], []
    for rank in range(ranks):
        # E, sender, receiver, "N bytes", "N msgs sent"
        rows = [line.split() for line in (folder / f"sent.{rank}.prof").read_text().splitlines() if line[0] == "E"]
        sent.append(sum(int(row[3]) for row in rows))
        messages.append(sum(int(row[5]) for row in rows))
        end = (folder / f"out/metrics/rank-{rank}.jsonl").read_text().splitlines()[-1]
        peaks.append(json.loads(end)["peak_memory_bytes"])
    return messages, sent, max(peaks)


def most_in_an_iteration(short: list[int], long: list[int]) -> float:
    return max(more - fewer for fewer, more in zip(short, long, strict=True)) / (LONG - SHORT)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="TUTTI names the program (default: build/tutti).")
    parser.add_argument("ranks", nargs="*", type=int, default=[2, 4, 16, 64])
    counts = parser.parse_args().ranks
    print("| Ranks | Messages an iteration | MiB sent an iteration | Other messages of the job | Peak memory, MiB |")
    print("|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with h5py.File(folder / "data.h5", "w") as file:
            file["x"] = file["y"] = np.ones((max(counts) * LOCAL_BATCH * LONG, WIDTH), "f4")
        for ranks in counts:
            few_messages, few_bytes, _ = train(folder, ranks, SHORT)
            messages, sent, peak = train(folder, ranks, LONG)
            each, mib = most_in_an_iteration(few_messages, messages), most_in_an_iteration(few_bytes, sent) / 2**20
            other = max(few_messages) - SHORT * each
            print(f"| {ranks} | {each:,.0f} | {mib:.1f} | {other:,.0f} | {peak / 2**20:.0f} |", flush=True)


if __name__ == "__main__":
    main()

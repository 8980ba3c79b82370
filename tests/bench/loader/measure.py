"""The loader's measurements, each as a Markdown table. Start it through run.sh."""

import json
import os
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import yaml

import machine
from contestants import execute
from options import PROGRAM, ROOT
from workload import Config

BATCH = 128
SAMPLES = 60_000
IMAGE_BYTES = 28 * 28
GZIP = {"chunks": (1024, 28, 28), "compression": "gzip"}
# So cheap that the loader sets the pace.
PROBE = {"model": ["flatten", {"linear": {"units": 10}}], "optimizer": {"type": "sgd", "lr": 0.01}}
CORES = len(machine.physical_cores())


@dataclass(frozen=True)
class Outcome:
    seconds: float
    samples: int
    peak_bytes: int
    accuracy: float
    chunks_decoded: int


@dataclass(frozen=True)
class Bench:
    folder: Path
    quick: bool

    def store(self, name: str, storage: Config, copies: int = 1, by_class: bool = False) -> Path:
        path = self.folder / name
        with h5py.File(ROOT / "data/fashion-train.h5") as source, h5py.File(path, "w") as file:
            images, labels = source["images"][:].reshape(SAMPLES, 28, 28), source["labels"][:]
            order = labels.argsort(kind="stable") if by_class else slice(None)
            file.create_dataset("images", (copies * SAMPLES, 28, 28), "u1", **storage)
            file.create_dataset("labels", (copies * SAMPLES,), "u1")
            for first in range(0, copies * SAMPLES, SAMPLES):
                file["images"][first : first + SAMPLES] = images[order]
                file["labels"][first : first + SAMPLES] = labels[order]
        return path

    def train(self, data: Config, ranks: int, epochs: int, **sections: Any) -> Outcome:
        """configs/mlp.yaml with these changes. The time includes the wait for the first window."""
        config = yaml.safe_load((ROOT / "configs/mlp.yaml").read_text()) | sections
        config["data"] |= {"validation": None, "batch_size": BATCH} | data
        output = self.folder / "out"
        config |= {"device": "cpu", "train": sections.get("train", {"epochs": epochs}), "output": str(output)}
        config["log"] = {"every": 10**6, "metrics_every": 10**6}
        (self.folder / "run.yaml").write_text(yaml.safe_dump(config))
        launcher = [str(ROOT / "launch/tutti-mpirun"), f"--ranks-per-node={ranks}"]
        execute([*launcher, "train", str(self.folder / "run.yaml"), "--overwrite"], {"OMP_NUM_THREADS": "1"})
        events = [json.loads(line) for file in output.glob("metrics/*") for line in file.read_text().splitlines()]
        ends = [event for event in events if event["event"] == "end"]
        scores = [event["accuracy"] for event in events if event["event"] == "validation"]
        return Outcome(
            max(end["seconds"] for end in ends),
            sum(end["samples"] for end in ends),
            sum(end["peak_memory_bytes"] for end in ends),
            scores[-1] if scores else 0.0,
            sum(end["chunks_decoded"] for end in ends),
        )


def speed(bench: Bench) -> None:
    import h5py_loader  # PyTorch takes seconds to import, and only this needs it.

    rounds, seconds, epochs = (1, 1.0, 2) if bench.quick else (3, 4.0, 10)
    print("| Storage | Tutti, shuffled | h5py, shuffled | Ratio | h5py, file order | Ratio |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, storage in (("gzip, 1,024-row chunks", GZIP), ("contiguous", {})):
        path = bench.store("speed.h5", storage)
        data = {"train": str(path), "memory": f"{SAMPLES * IMAGE_BYTES // 2}B"}
        runs = [bench.train(data, ranks, epochs, **PROBE) for ranks in sorted({1, CORES}) for _ in range(rounds)]
        ours = max(run.samples / run.seconds for run in runs)
        shuffled, in_order = (
            max(h5py_loader.samples_per_second(path, BATCH, shuffle, n, seconds) for n in [0, CORES] * rounds)
            for shuffle in (True, False)
        )
        print(f"| {name} | {ours:,.0f} | {shuffled:,.0f} | {ours / shuffled:,.1f} |", end="")
        print(f" {in_order:,.0f} | {ours / in_order:.2f} |")
    print(
        f"\nSamples/s, best of {rounds}, of 1 or {CORES} ranks, and of 0 or {CORES} workers. Tutti streams in a budget "
        "of half the data and also trains a linear model; h5py only loads, in file order a batch in each read."
    )


def memory(bench: Bench) -> None:
    budget = SAMPLES * IMAGE_BYTES // 2
    path = bench.store("memory.h5", GZIP)
    floor = bench.train({"train": str(path), "memory": "1B", "shuffle": False}, 1, 1, **PROBE).peak_bytes
    print("| Data / budget | Peak MiB | Above the floor, MiB | Seconds | Samples/s |\n|--:|--:|--:|--:|--:|")
    for times in (10,) if bench.quick else (10, 20, 40):
        path = bench.store("memory.h5", GZIP, copies=times // 2)
        run = bench.train({"train": str(path), "memory": f"{budget}B"}, 1, 1, **PROBE)
        print(f"| {times} | {run.peak_bytes / 2**20:.1f} | {(run.peak_bytes - floor) / 2**20:.1f} |", end="")
        print(f" {run.seconds:.2f} | {run.samples / run.seconds:,.0f} |")
    print(
        f"\nOne shuffled epoch of gzip chunks on one rank, in a budget of {budget / 2**20:.1f} MiB. The floor, "
        f"{floor / 2**20:.1f} MiB, is the peak of a run that holds only one batch and one chunk."
    )


def accuracy(bench: Bench) -> None:
    seeds, epochs = (range(1), 1) if bench.quick else (range(3), 5)
    path = bench.store("sorted.h5", GZIP | {"chunks": (256, 28, 28)}, by_class=True)
    data = {"train": str(path), "validation": str(ROOT / "data/fashion-test.h5")}
    quarter = {"memory": f"{SAMPLES * IMAGE_BYTES // 4}B"}
    print("| Shuffle | Test accuracy by seed | Mean |\n|---|---|--:|")
    for name, settings in (("full", {"shuffle_window": "all"}), ("streamed in a quarter of the data's size", quarter)):
        scores = [bench.train(data | settings, CORES, epochs, seed=seed).accuracy for seed in seeds]
        print(f"| {name} | {', '.join(f'{score:.2%}' for score in scores)} | {statistics.mean(scores):.2%} |")
    print(f"\nconfigs/mlp.yaml on Fashion-MNIST sorted by class, in gzip chunks of 256 rows. Epochs: {epochs}.")


def loader_rate(data: Config, seconds: float) -> float:
    """Of whole epochs, with the wait for the first window."""
    sys.path.append(str(Path(PROGRAM).parent / "python"))
    import tutti

    with tutti.Loader(data) as loader:
        samples, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds:
            samples += sum(len(batch["input"]) for batch in loader)
        return samples / elapsed


def samples(bench: Bench) -> None:
    import cut_samples
    from h5py_loader import rate_of

    rounds, seconds = (1, 1.0) if bench.quick else (3, 2.0)
    folder = ROOT / "data/cut-samples"
    folder.mkdir(parents=True, exist_ok=True)
    cases = {name: make(folder) for name, make in cut_samples.CASES.items()}
    print("| Samples | Tutti | DataLoader | Workers | Ratio | Decodes of a chunk | Budget, MiB | Used, MiB |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for name, case in cases.items():
        budget = case.value_bytes // 10
        data: Config = case.data | {"memory": f"{budget}B"}
        theirs = partial(rate_of, case.usual, data["batch_size"], True, seconds=seconds)
        workers = max((0, CORES, CORES + 1, 2 * CORES), key=partial(theirs, seconds=seconds * 0.75))
        turns = [(loader_rate(data, seconds), theirs(workers)) for _ in range(rounds)]
        ours, usual = map(max, zip(*turns, strict=True))
        data["input"] = data["input"] | {"shape": case.input_shape}
        model = PROBE | {"model": case.model, "loss": "mse"}
        run = bench.train(data, 1, 1, **model)
        floor = bench.train(data | {"memory": "1B", "shuffle": False}, 1, 0, train={"iterations": 20}, **model)
        print(f"| {name} | {ours:,.0f} | {usual:,.0f} | {workers} | {ours / usual:.1f} |", end="")
        print(f" {run.chunks_decoded / case.chunks:.2f} | {budget / 2**20:.0f} |", end="")
        print(f" {(run.peak_bytes - floor.peak_bytes) / 2**20:.0f} |", flush=True)
    print(
        f"\nShuffled samples/s as tensors, best of {rounds}: tutti.Loader, and a DataLoader over xarray or h5py with "
        "its best number of workers. The decodes and the memory are those of training a tiny model for an epoch, the "
        "memory above a run that holds only one batch and one chunk."
    )


def main() -> None:
    os.sched_setaffinity(0, machine.physical_cores())
    with tempfile.TemporaryDirectory() as folder:
        measurement = {"speed": speed, "memory": memory, "accuracy": accuracy, "samples": samples}[sys.argv[1]]
        measurement(Bench(Path(folder), quick="--quick" in sys.argv))
    print(f"Hardware: {machine.processor()}; cores used: {CORES}; h5py {h5py.__version__}.")


if __name__ == "__main__":
    main()

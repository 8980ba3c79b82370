"""The loaders that people write with h5py and PyTorch. They only deliver batches, and train nothing."""

import copy
import time
import warnings
from pathlib import Path
from typing import Any

import h5py
from torch.utils.data import DataLoader

CHUNK_CACHE_BYTES = 8 * 2**20  # Holds a whole chunk, without which file order would be slow too.


class Rows:
    """Item i is one row, or with `batch`, the i-th run of that many rows in a single read."""

    def __init__(self, path: Path, batch: int | None) -> None:
        self.path, self.batch = path, batch
        self.datasets: list[Any] = []
        with h5py.File(path) as file:
            self.rows = len(file["labels"])

    def __len__(self) -> int:
        return self.rows // (self.batch or 1)

    def __getitem__(self, index: int) -> list[Any]:
        if not self.datasets:  # Each worker opens the file for itself.
            file = h5py.File(self.path, rdcc_nbytes=CHUNK_CACHE_BYTES)
            self.datasets = [file["images"], file["labels"]]
        where = index if self.batch is None else slice(index * self.batch, (index + 1) * self.batch)
        return [dataset[where] for dataset in self.datasets]


def samples_per_second(path: Path, batch: int, shuffled: bool, workers: int, seconds: float) -> float:
    return rate_of(Rows(path, None if shuffled else batch), batch if shuffled else None, shuffled, workers, seconds)


def rate_of(items: Any, batch: int | None, shuffled: bool, workers: int, seconds: float) -> float:
    """Each worker opens a copy of `items`, and so does this process if there is none."""
    warnings.filterwarnings("ignore", "This DataLoader will create")  # more workers than cores, which is on purpose
    loader = DataLoader(
        copy.deepcopy(items), batch_size=batch, shuffle=shuffled, num_workers=workers, persistent_workers=workers > 0
    )
    batches = iter(loader)
    for _ in range(max(workers, 1)):  # until all have started
        next(batches)
    samples, count, start = 0, 0, time.perf_counter()
    while True:
        for _, labels in batches:
            samples, count = samples + len(labels), count + 1
            # Workers finish their batches at about the same time, so each gets to deliver as many.
            if (elapsed := time.perf_counter() - start) > seconds and count % max(workers, 1) == 0:
                return samples / elapsed
        batches = iter(loader)

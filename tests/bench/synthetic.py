"""Random bytes and labels in place of a workload's data: HDF5 for Tutti, and the IDX files behind it for PyTorch."""

import math
import os
import random
import struct
import subprocess
from array import array
from collections.abc import Iterable
from pathlib import Path

from options import ROOT
from workload import BadWorkloadError, Config, split_layer

FASHION_SHAPE = [28, 28]
MAX_BYTES = 2**28
MAX_BATCHES = 512
BYTE, INT32 = 0x08, 0x0C


def idx_path(hdf5: Path, dataset: str) -> Path:
    return hdf5.parent / f"{hdf5.name}.{Path(dataset).name}.idx"


def write_idx(path: Path, kind: int, shape: list[int], pieces: Iterable[bytes]) -> None:
    with path.open("wb") as file:
        file.write(struct.pack(f">2xBB{len(shape)}I", kind, len(shape), *shape))
        file.writelines(pieces)


def read_idx(path: Path) -> tuple[list[int], "array[int]"]:
    with path.open("rb") as file:
        kind, axes = struct.unpack(">2xBB", file.read(4))
        shape = list(struct.unpack(f">{axes}I", file.read(4 * axes)))
        values = array("B" if kind == BYTE else "i", file.read())
    values.byteswap()
    return shape, values


def write(path: Path, samples: int, shape: list[int], classes: int) -> None:
    generator = random.Random(0)
    images, labels = idx_path(path, "images"), idx_path(path, "labels")
    write_idx(images, BYTE, [samples, *shape], (generator.randbytes(math.prod(shape)) for _ in range(samples)))
    write_idx(labels, INT32, [samples], (struct.pack(">i", generator.randrange(classes)) for _ in range(samples)))
    tutti = os.environ.get("TUTTI") or str(ROOT / "build/tutti")
    command = [tutti, "import", "idx", "--images", str(images), "--labels", str(labels), "--out", str(path)]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)


def substitute(config: Config, folder: Path, max_batches: int = MAX_BATCHES) -> Config:
    """The workload on whole batches of random data, which is written to `folder` unless it is there."""
    data = config["data"]
    kind, last_layer = split_layer(config["model"][-1])
    if kind != "linear" or config["loss"]["type"] != "cross_entropy":
        raise BadWorkloadError("--synthetic needs cross_entropy, after a linear layer that gives the class count")
    shape, classes, size = data["input"].get("shape", FASHION_SHAPE), last_layer["units"], data["batch_size"]
    samples = size * max(1, min(max_batches, MAX_BYTES // (size * math.prod(shape))))
    path = folder / f"synthetic-{'x'.join(map(str, [samples, *shape]))}-{classes}.h5"
    if not path.exists():
        write(path, samples, shape, classes)
    sources = {"train": str(path), "input": data["input"] | {"dataset": "images"}, "target": {"dataset": "labels"}}
    return config | {"data": data | sources}

"""Random data in place of a workload's own: HDF5 for Tutti, and the IDX files behind it for PyTorch.

Only the standard library is used, since an offline GPU host may have neither h5py nor NumPy.
"""

import hashlib
import math
import random
import struct
import subprocess
from array import array
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from options import PROGRAM, ROOT
from workload import BadWorkloadError, Config, every_layer, split_layer, table_of

# The run files in configs/ take these from their data.
SAMPLE_SHAPES = {
    "fashion-train.h5": [28, 28],
    "text-64.h5": [64],
    "text-128.h5": [128],
    "text-1024.h5": [1024],
    "documents-train.h5": [256],
    "clicks.h5": [32],
    "features.h5": [256],
}
COLLAPSING_LAYERS = {"flatten", "global_avg_pool", "global_max_pool", "mean_over_time", "last_step"}
MAX_BATCHES = 512
BYTE, INT32 = 0x08, 0x0C
# A prime above any table's size, so that multiplying by it permutes the rows.
SCATTER = 2_654_435_761


def as_int32(values: list[int]) -> bytes:
    return struct.pack(f">{len(values)}i", *values)


@dataclass(frozen=True)
class Uniform:
    """Whole numbers below `limit`, all equally likely."""

    shape: list[int]
    limit: int = 256

    @property
    def kind(self) -> int:
        return BYTE if self.limit == 256 else INT32

    def sample(self, generator: random.Random) -> bytes:
        count = math.prod(self.shape)
        if self.kind == BYTE:
            return generator.randbytes(count)
        return as_int32(generator.choices(range(self.limit), k=count))


@dataclass(frozen=True)
class Zipf:
    """Ids scattered over a table, the k-th commonest with a likelihood near 1 / k, and `stride` rows apart.

    With a `padding` id, up to half of each sample is padding, at its end.
    """

    shape: list[int]
    rows: int
    padding: int | None = None
    stride: int = 1
    kind = INT32

    def sample(self, generator: random.Random) -> bytes:
        count, rows, draw = math.prod(self.shape), self.rows, generator.random
        ids = [int(rows ** draw()) * SCATTER % rows * self.stride for _ in range(count)]
        if self.padding is not None:
            padded = generator.randint(0, count // 2)
            ids[count - padded :] = [self.padding] * padded
        return as_int32(ids)


Field = Uniform | Zipf
# Numbers that are drawn one at a time take far longer than bytes.
MAX_VALUES = {BYTE: 2**28, INT32: 2**23}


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


def write(path: Path, samples: int, inputs: Field, targets: Field) -> None:
    generator = random.Random(0)
    command = [PROGRAM, "import", "idx", "--out", str(path)]
    for dataset, field in (("images", inputs), ("labels", targets)):
        source = idx_path(path, dataset)
        write_idx(source, field.kind, [samples, *field.shape], (field.sample(generator) for _ in range(samples)))
        command += [f"--{dataset}", str(source)]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)


def inputs_for(config: Config) -> Field:
    shape = config["data"]["input"].get("shape") or SAMPLE_SHAPES.get(Path(config["data"]["train"]).name)
    if not shape:
        raise BadWorkloadError("synthetic data needs the shape of a sample; set data.input.shape")
    table = table_of(config)
    if not table:
        return Uniform(shape)
    rows, padding = table["rows"], table.get("padding_id")
    if padding is None:
        return Uniform(shape, rows) if rows <= 256 else Zipf(shape, rows)
    return Zipf(shape, rows, padding % rows)


def targets_for(config: Config, input_shape: list[int]) -> Field:
    kind, last_layer = split_layer(config["model"][-1])
    if kind != "linear":
        raise BadWorkloadError("synthetic data needs a linear last layer, which gives the targets' size")
    if any(kind in COLLAPSING_LAYERS for kind, _ in every_layer(config["model"])):
        steps = []
    else:
        steps = input_shape if table_of(config) else input_shape[:-1]
    if config["loss"]["type"] == "cross_entropy":
        return Uniform(steps, last_layer["units"])
    return Uniform([*steps, last_layer["units"]], 2)


def substitute(config: Config, folder: Path, max_batches: int = MAX_BATCHES, inputs: Field | None = None) -> Config:
    """The workload on whole batches of random data, which is written to `folder` unless it is there."""
    data = config["data"]
    inputs = inputs or inputs_for(config)
    targets = targets_for(config, inputs.shape)
    batches = min(
        MAX_VALUES[field.kind] // (data["batch_size"] * math.prod(field.shape)) for field in (inputs, targets)
    )
    samples = data["batch_size"] * max(1, min(max_batches, batches))
    path = folder / f"synthetic-{hashlib.sha256(repr((samples, inputs, targets)).encode()).hexdigest()[:16]}.h5"
    if not path.exists():
        write(path, samples, inputs, targets)
    sources = {"train": str(path), "input": data["input"] | {"dataset": "images"}, "target": {"dataset": "labels"}}
    return config | {"data": data | sources}


def is_needed(run_file: Path, config: Config) -> bool:
    """The run files in configs/ can be timed without their data."""
    return run_file.parent == ROOT / "configs" and not Path(config["data"]["train"]).exists()

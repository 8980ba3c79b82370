"""A rank's batches, read, normalised and shuffled before the clock starts."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import synthetic
from workload import Config, table_of


def read_hdf5(file: Any, section: Config, rows: int, dtype: torch.dtype) -> Tensor:
    dataset = file[section["dataset"]]
    values = torch.from_numpy(dataset[:rows].astype(f"f{dtype.itemsize}"))
    values.mul_(torch.tensor(dataset.attrs.get("scale_factor", 1)).item())
    values.add_(torch.tensor(dataset.attrs.get("add_offset", 0)).item())
    return values


def read_idx(path: Path, rows: int, dtype: torch.dtype) -> Tensor:
    shape, values = synthetic.read_idx(path)
    stored = torch.frombuffer(values, dtype=torch.uint8 if values.typecode == "B" else torch.int32)
    return stored.view(shape)[:rows].to(dtype)


def read_samples(data: Config, side: str, rows: int, whole_numbers: bool) -> Tensor:
    # fp32 would round ids above 2^24.
    dtype = torch.float64 if whole_numbers else torch.get_default_dtype()
    section = data[side]
    source = synthetic.idx_path(Path(data["train"]), section["dataset"])
    if source.exists():
        values = read_idx(source, rows, dtype)
    else:
        # Not at the top: a host that runs only synthetic data need not have it.
        import h5py

        with h5py.File(data["train"], "r") as file:
            values = read_hdf5(file, section, rows, dtype)
    values = values.view(len(values), *section.get("shape", values.shape[1:]))
    if whole_numbers:
        return values.long()

    def along_first_axis(key: str, default: float) -> Tensor:
        return torch.tensor(section.get(key, default)).view(-1, *[1] * (values.dim() - 2))

    return values.sub_(along_first_axis("mean", 0.0)).div_(along_first_axis("std", 1.0))


def load_batches(config: Config, count: int, rank: int, ranks: int) -> tuple[list[tuple[Tensor, Tensor]], int]:
    """This rank's share of up to `count` batches, and the size of a whole batch."""
    data = config["data"]
    size = data["batch_size"]
    inputs = read_samples(data, "input", count * size, whole_numbers=bool(table_of(config)))
    targets = read_samples(data, "target", count * size, whole_numbers=config["loss"]["type"] == "cross_entropy")
    order = torch.randperm(len(inputs)) if data.get("shuffle", True) else torch.arange(len(inputs))
    # A short last batch is left out, to spare torch.compile a second shape.
    batches = [order[start : start + size] for start in range(0, max(1, len(order) - size + 1), size)]
    shares = [batch.tensor_split(ranks)[rank] for batch in batches]
    return [(inputs[share], targets[share]) for share in shares], len(batches[0])

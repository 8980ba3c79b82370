"""A rank's batches, read, normalised and shuffled before the clock starts."""

import h5py
import torch
from torch import Tensor

from workload import Config


def read_samples(file: h5py.File, section: Config, rows: int) -> Tensor:
    dataset = file[section["dataset"]]
    values = torch.from_numpy(dataset[:rows].astype(f"f{torch.get_default_dtype().itemsize}"))
    values.mul_(torch.tensor(dataset.attrs.get("scale_factor", 1)).item())
    values.add_(torch.tensor(dataset.attrs.get("add_offset", 0)).item())
    values = values.view(len(values), *section.get("shape", values.shape[1:]))

    def along_first_axis(key: str, default: float) -> Tensor:
        return torch.tensor(section.get(key, default)).view(-1, *[1] * (values.dim() - 2))

    return values.sub_(along_first_axis("mean", 0.0)).div_(along_first_axis("std", 1.0))


def load_batches(config: Config, count: int, rank: int, ranks: int) -> tuple[list[tuple[Tensor, Tensor]], int]:
    """This rank's share of up to `count` batches, and the size of a whole batch."""
    data = config["data"]
    size = data["batch_size"]
    with h5py.File(data["train"], "r") as file:
        inputs, targets = (read_samples(file, data[side], count * size) for side in ("input", "target"))
    if config["loss"]["type"] == "cross_entropy":
        targets = targets.long()
    order = torch.randperm(len(inputs)) if data.get("shuffle", True) else torch.arange(len(inputs))
    # A short last batch is left out, to spare torch.compile a second shape.
    batches = [order[start : start + size] for start in range(0, max(1, len(order) - size + 1), size)]
    shares = [batch.tensor_split(ranks)[rank] for batch in batches]
    return [(inputs[share], targets[share]) for share in shares], len(batches[0])

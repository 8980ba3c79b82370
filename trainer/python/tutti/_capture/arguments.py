"""Checks what the user passes to capture, and makes batches of any size from the example."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy
import torch
from torch import Tensor, nn

from ..errors import CaptureError

Batch: TypeAlias = dict[str, Tensor]
Loss: TypeAlias = Callable[[Any, Batch], Any]

LARGEST_INT = 2**31 - 1


@dataclass(frozen=True)
class Task:
    model: nn.Module
    example: Batch
    inputs: list[str]
    loss: Loss | None
    metrics: Loss | None = None

    @property
    def graphs(self) -> dict[str, Loss | None]:
        """The function that each graph records, or None for the model itself."""
        graphs = {"train": self.loss, **({"evaluate": self.loss} if self.loss else {}), "predict": None}
        return graphs | ({"metrics": self.metrics} if self.metrics else {})

    @property
    def samples(self) -> int:
        return len(next(iter(self.example.values())))

    def batch(self, samples: int, first: int = 0) -> Batch:
        """New tensors, with the example's samples in turn."""
        rows = torch.arange(first, first + samples) % self.samples
        return {name: values.index_select(0, rows) for name, values in self.example.items()}


def working_copy(tensor: Tensor) -> Tensor:
    """Contiguous, on the CPU and in at least 32 bits if it is real. It may share the tensor's memory."""
    narrow = tensor.is_floating_point() and tensor.element_size() < 4
    return tensor.detach().to("cpu", torch.float32 if narrow else tensor.dtype).resolve_conj().contiguous()


def fits_in_int(tensor: Tensor, largest: int = LARGEST_INT) -> bool:
    if tensor.is_floating_point() or tensor.is_complex() or not tensor.numel():
        return True
    return bool(tensor.double().abs().max() <= largest)


def has_fractions(values: Tensor) -> bool:
    """Whole numbers may be labels, even in a tensor of floats."""
    return bool(values.is_floating_point() and not values.frac().eq(0).all())


def loses_digits(values: Tensor) -> bool:
    """Whether rounding to 32 bits blurs the differences between the values, as with dates."""
    if values.dtype != torch.float64:
        return False
    finite = values[values.isfinite()]
    return bool(finite.numel() and 0 < finite.max() - finite.min() < 1e-3 * finite.abs().max())


def _field(name: object, values: object) -> Tensor:
    if not isinstance(name, str) or not name or not name.isprintable() or set(name) & set(".=/"):
        raise CaptureError(f"{name!r} cannot name a field. Use printable text without '.', '=' or '/'")
    if isinstance(values, numpy.ndarray) and values.dtype.kind in "biufc":
        native = "int64" if values.dtype.kind == "u" and values.itemsize > 1 else values.dtype.newbyteorder("=")
        values = torch.from_numpy(values.astype(native, order="C"))
    if not isinstance(values, Tensor) or values.layout != torch.strided or values.is_nested or values.is_meta:
        raise CaptureError(
            f"example['{name}'] must be a dense tensor or a NumPy array of numbers, not {type(values).__name__}"
        )
    if not values.dim() or not values.numel():
        raise CaptureError(
            f"example['{name}'] has shape {list(values.shape)}. It needs samples on its first axis, and no empty axis"
        )
    if not fits_in_int(values):
        raise CaptureError(f"example['{name}'] holds integers beyond 32 bits, which Tutti does not have")
    return working_copy(values)


def checked_task(
    model: object, example: object, inputs: object, loss: Loss | None, metrics: Loss | None = None
) -> Task:
    if not isinstance(model, nn.Module):
        raise CaptureError(f"the model must be a torch.nn.Module, not {type(model).__name__}")
    if not isinstance(example, Mapping) or not example:
        raise CaptureError("example must be a dict of tensors, with the samples on the first axis")
    fields = {name: _field(name, values) for name, values in example.items()}
    counts = {name: len(values) for name, values in fields.items()}
    if len(set(counts.values())) > 1:
        raise CaptureError(f"the example's fields differ in their number of samples: {counts}")
    if 1 in counts.values():
        raise CaptureError("the example has one sample. Give at least two, so that the check can tell them apart")
    if isinstance(inputs, str) or not isinstance(inputs, Sequence) or not inputs:
        raise CaptureError(f"inputs must list the fields that the model takes, in order, such as {list(fields)[:1]}")
    for name in inputs:
        if not isinstance(name, str) or name not in fields:
            raise CaptureError(f"inputs names {name!r}, but the example has only {list(fields)}")
    if loss is not None and not callable(loss):
        raise CaptureError(f"loss must be a function of the model and a batch, not {type(loss).__name__}")
    if isinstance(loss, nn.modules.loss._Loss):
        raise CaptureError(
            'loss gets the model and a batch, as in lambda model, batch: criterion(model(batch["x"]), batch["y"])'
        )
    if metrics is not None and not callable(metrics):
        raise CaptureError(f"metrics must be a function of the model and a batch, not {type(metrics).__name__}")
    if metrics is not None and loss is None:
        raise CaptureError("metrics needs a captured loss. Give `loss` too, or list metrics in the run file")
    # What torch.compile wraps has the weights under their own names.
    return Task(getattr(model, "_orig_mod", model), fields, list(inputs), loss, metrics)

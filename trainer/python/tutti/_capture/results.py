"""Takes apart what the model and the loss return."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from torch import Tensor

from ..errors import CaptureError
from .arguments import Batch, Task
from .problems import call_user_code

_MOST_TERMS, _MOST_METRICS, _LONGEST_NAME = 16, 256, 64


class Term(NamedTuple):
    """The term's sum is that of `values` times `scale`."""

    values: Tensor
    scale: int
    count: Any  # a tensor or a number


class Results(NamedTuple):
    terms: dict[str, Term]
    outputs: dict[str, Tensor]


def _term(name: object, value: object, samples: int) -> Term:
    if not isinstance(name, str) or not name.isprintable() or not 0 < len(name.encode()) <= _LONGEST_NAME:
        raise CaptureError(
            f"{name!r} cannot name a term of the loss. Use printable text of up to {_LONGEST_NAME} bytes"
        )
    if isinstance(value, Tensor) and not value.is_complex():
        if value.numel() == 1:
            return Term(value, samples, samples)
        if value.numel() == len(value) == samples:
            return Term(value, 1, samples)
    if isinstance(value, tuple | list) and len(value) == 2 and isinstance(value[0], Tensor):
        real = [
            isinstance(x, int | float) or (isinstance(x, Tensor) and x.numel() == 1 and not x.is_complex())
            for x in value
        ]
        if all(real):
            return Term(value[0], 1, value[1])
    found = (
        f"a {value.dtype} tensor of shape {list(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
    )
    raise CaptureError(
        f"for {samples} samples, '{name}' is {found}. A loss returns a real tensor with the mean, one with a value for "
        "each sample, a pair of scalars (sum, count), or a dict of these"
    )


def _terms(value: object, samples: int) -> dict[str, Term]:
    named = value if isinstance(value, Mapping) else {"loss": value}
    if not 0 < len(named) <= _MOST_TERMS:
        raise CaptureError(f"the loss has {len(named)} terms. It may have 1 to {_MOST_TERMS}")
    return {name: _term(name, term, samples) for name, term in named.items()}


def _metrics(value: object, samples: int) -> dict[str, Term]:
    if not isinstance(value, Mapping) or not 0 < len(value) <= _MOST_METRICS:
        raise CaptureError(f"metrics must return a dict of 1 to {_MOST_METRICS} values by name")
    return {name: _term(name, term, samples) for name, term in value.items()}


def leaves(value: Any, path: tuple[str, ...]) -> Iterator[tuple[str, Tensor]]:
    if dataclasses.is_dataclass(value) and not isinstance(value, Mapping):
        value = {member.name: getattr(value, member.name) for member in dataclasses.fields(value)}
    elif isinstance(value, tuple) and hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Tensor):
        yield ".".join(path).replace("/", "_") or "predictions", value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from leaves(item, (*path, str(key)))
    elif isinstance(value, tuple | list):
        for index, item in enumerate(value):
            yield from leaves(item, (*(path or ["output"]), str(index)))


def run(task: Task, graph: str, batch: Batch) -> Results:
    """Calls the user's code that belongs to a graph."""
    samples = len(next(iter(batch.values())))
    if (function := task.graphs[graph]) is not None:
        returned = call_user_code(function, task.model, dict(batch))
        return Results((_metrics if graph == "metrics" else _terms)(returned, samples), {})
    found = leaves(call_user_code(task.model, *(batch[name] for name in task.inputs)), ())
    return Results({}, {name: x for name, x in found if x.dim() and x.shape[0] == samples and x.numel()})

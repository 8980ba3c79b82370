"""The tables of handlers and decompositions.

A handler takes an op's arguments with nodes in place of tensors, and gives a node or a number for each result, or
NotImplemented. Its results are cast and broadcast for it. If it has a parameter `call`, it gets the Call too. A
decomposition is written in PyTorch's ops, and is traced in the op's place. Either may leave out the last results.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch._decomp import decomposition_table

from ..nodes import Node, dtype_of
from ..operators import Operator, tensors_in
from ..pairs import Pair
from ..problems import Place, Unsupported

if TYPE_CHECKING:
    from ..tracer import Tracer

Function = TypeVar("Function", bound=Callable[..., Any])

# Their handlers record what they change, since it is not their result.
CHANGE_THEIR_OWN = {"_native_batch_norm_legit", "_batch_norm_with_update"}
_ABOUT_THE_RESULT = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking", "generator"}


class IndexRange(NamedTuple):
    lowest: int
    end: int
    ignored: int | None = None

    def within(self, other: IndexRange) -> IndexRange:
        def allowed(value: int | None) -> bool:
            return value is not None and all(r.lowest <= value < r.end or r.ignored == value for r in (self, other))

        ignored = next(filter(allowed, (self.ignored, other.ignored)), None)
        return IndexRange(max(self.lowest, other.lowest), min(self.end, other.end), ignored)


@dataclass
class Findings:
    """What handlers learn in one call, besides the nodes of their results."""

    dense_tables: set[str]  # sparse embeddings that are also used in other ways
    ranges: dict[str, IndexRange] = field(default_factory=dict)  # by field
    batch_norms: list[Node] = field(default_factory=list)
    generator_states: list[tuple[int, Node]] = field(default_factory=list)  # a checksum for each random node
    cut_slices: list[tuple[int, Place]] = field(default_factory=list)  # the lengths of axes that a slice exceeds
    variables: set[int] = field(default_factory=set)  # the ids of plain tensors that a derivative is taken by
    averages_a_selection: bool = False
    values: int = 0  # in all results, as a measure of the work
    draws: int = 0

    def note_range(self, index: Node, lowest: int, end: int, ignored: int | None = None) -> None:
        """Records the valid values of a field, if all of it is this index."""
        while index.op == "view":
            distinct = math.prod(n for n, stride in zip(index.shape, index.keys["strides"], strict=True) if stride)
            if distinct != index.inputs[0].size:
                return
            index = index.inputs[0]
        if index.op == "field" and index.dtype == "int":
            ranges, found = self.ranges, IndexRange(lowest, end, ignored)
            ranges[index.keys["name"]] = found.within(ranges.get(index.keys["name"], found))


@dataclass
class Call:
    op: Operator
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: list[Tensor]
    tracer: Tracer

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.results[0].shape)

    @property
    def dtype(self) -> str:
        return dtype_of(self.results[0])


class Handler(NamedTuple):
    function: Callable[..., Any]
    takes_call: bool

    def __call__(self, call: Call, args: list[Any], kwargs: dict[str, Any]) -> Any:
        return self.function(*args, **kwargs, **({"call": call} if self.takes_call else {}))


HANDLERS: dict[str, Handler] = {}
COMPLEX_HANDLERS: dict[str, Handler] = {}
_DECOMPOSITIONS: dict[str, Callable[..., Any]] = {}


def lowers(*names: str, table: dict[str, Handler] = HANDLERS) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        table.update(dict.fromkeys(names, Handler(function, "call" in inspect.signature(function).parameters)))
        return function

    return register


def lowers_each(handlers: dict[str, Callable[..., Any]], table: dict[str, Handler] = HANDLERS) -> None:
    """Each key holds the names of one or more ops."""
    for names, function in handlers.items():
        lowers(*names.split(), table=table)(function)


def decomposes(*names: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        _DECOMPOSITIONS.update(dict.fromkeys(names, function))
        return function

    return register


def handle(call: Call, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """A list with the value of each result, or NotImplemented."""
    is_complex = any(tensor.is_complex() for tensor in tensors_in((call.args, call.results)))
    handler = (COMPLEX_HANDLERS if is_complex else HANDLERS).get(call.op.name)
    if handler is None:
        if call.op.is_random:
            raise Unsupported
        return NotImplemented
    values = handler(call, args, {key: item for key, item in kwargs.items() if key not in _ABOUT_THE_RESULT})
    if values is NotImplemented:
        return values
    return list(values) if isinstance(values, tuple | list) and not isinstance(values, Pair) else [values]


def decomposition(op: Operator) -> Any:
    if op.name in _DECOMPOSITIONS:
        return _DECOMPOSITIONS[op.name]
    if op.written:
        return getattr(torch.ops.aten, op.name, None) if op.name not in CHANGE_THEIR_OWN else None
    # PyTorch's own decompositions end in its primitives, each of which knows its ATen op.
    return decomposition_table.get(op.func) or getattr(op.func, "impl_aten", None)

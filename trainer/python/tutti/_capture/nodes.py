"""The nodes of one trace, at one batch size, and the arithmetic that builds them.

Which nodes a builder makes never depends on how two lengths compare, since one of them may be the batch size. So a view
is made even if it changes nothing, and is dropped later if that holds at every batch size.
"""

from __future__ import annotations

import itertools
import math
import zlib
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from typing import Any, TypeAlias

import torch

from .problems import CURRENT_PLACE

Shape: TypeAlias = Sequence[int]

EXACT_IN_FLOAT = 1 << 24  # whole numbers, up to this one
_DTYPES = ("bool", "int", "float")
_serials = itertools.count()


class Origin(IntEnum):
    """The most changeable thing that a value derives from."""

    NOTHING = 0
    FIXED_BUFFERS = 1
    WEIGHTS = 2
    BATCH = 3  # or a random draw


class Node:
    __slots__ = (
        "dtype",
        "inputs",
        "keys",
        "op",
        "origin",
        "place",
        "serial",
        "shape",
        "signature",
        "spectrum",
        "trainable",
        "value",
    )

    def __init__(self, op: str, inputs: Sequence[Node], dtype: str, shape: Shape, **keys: Any) -> None:
        self.op, self.inputs, self.dtype, self.shape, self.keys = op, tuple(inputs), dtype, tuple(shape), keys
        self.origin: Origin = max([x.origin for x in inputs], default=Origin.NOTHING)
        self.trainable: bool = dtype == "float" and op != "detach" and any(x.trainable for x in inputs)
        self.value: Any = None  # the tensor, if it is known and can never change
        self.spectrum: Any = None  # see pruning.py
        self.place = CURRENT_PLACE.get()
        self.serial = next(_serials)
        # Equal for nodes that compute the same thing in the same way.
        self.signature: int = hash((op, dtype, self.shape, repr(keys), *[x.signature for x in inputs]))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __add__(self, other: Operand) -> Node:
        return apply("add", self, other)

    def __radd__(self, other: float) -> Node:
        return apply("add", other, self)

    def __sub__(self, other: Operand) -> Node:
        return apply("subtract", self, other)

    def __rsub__(self, other: float) -> Node:
        return apply("subtract", other, self)

    def __mul__(self, other: Operand) -> Node:
        return apply("multiply", self, other)

    def __rmul__(self, other: float) -> Node:
        return apply("multiply", other, self)

    def __truediv__(self, other: Operand) -> Node:
        return real("divide", self, other)

    def __rtruediv__(self, other: float) -> Node:
        return real("divide", other, self)

    def __neg__(self) -> Node:
        return apply("negate", self)

    def __abs__(self) -> Node:
        return apply("abs", self)

    def __lt__(self, other: Operand) -> Node:
        return apply("less", self, other, dtype="bool")

    def __le__(self, other: Operand) -> Node:
        return apply("less_equal", self, other, dtype="bool")

    def __gt__(self, other: Operand) -> Node:
        return apply("less", other, self, dtype="bool")

    def __ge__(self, other: Operand) -> Node:
        return apply("less_equal", other, self, dtype="bool")

    def equals(self, other: Operand) -> Node:
        return apply("equal", self, other, dtype="bool")

    def __and__(self, other: Node) -> Node:
        return apply("minimum", cast(self, "bool"), cast(other, "bool"))

    def __or__(self, other: Node) -> Node:
        return apply("maximum", cast(self, "bool"), cast(other, "bool"))

    def __invert__(self) -> Node:
        return self.equals(False)


Operand: TypeAlias = Node | float


def dtype_of(tensor: Any) -> str:
    return (
        "bool"
        if tensor.dtype == torch.bool
        else "float"
        if tensor.is_floating_point() or tensor.is_complex()
        else "int"
    )


def bytes_of(tensor: Any) -> Any:
    return tensor.contiguous().reshape(-1).view(torch.uint8).numpy() if tensor.numel() else b""


def constant(tensor: Any) -> Node:
    value = tensor.detach().clone(memory_format=torch.contiguous_format)
    node = Node("constant", (), dtype_of(value), value.shape, checksum=zlib.crc32(bytes_of(value)))
    node.value = value
    return node


def unsupported(why: str, inputs: Sequence[Node], dtype: str, shape: Shape) -> Node:
    """Stands for a value that the file cannot express. It is an error only if something needs it."""
    return Node("unsupported", inputs, dtype, shape, why=why)


def full(value: float, shape: Shape = (), dtype: str = "float") -> Node:
    return Node("full", (), dtype, shape, value={"bool": bool, "int": int, "float": float}[dtype](value))


def iota(shape: Shape, axis: int, dtype: str = "int") -> Node:
    """The index along one axis. The other axes have length 1."""
    axis %= len(shape)
    lengths = [length if i == axis else 1 for i, length in enumerate(shape)]
    return Node("iota", (), dtype, lengths, strides=tuple(int(i == axis) for i in range(len(shape))), offset=0)


def broadcast_shape(shapes: Iterable[Shape]) -> tuple[int, ...]:
    columns = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(max(column) if min(column) else 0 for column in columns)[::-1]


def _widest(operands: Sequence[Operand]) -> str:
    dtypes = [
        x.dtype if isinstance(x, Node) else "bool" if isinstance(x, bool) else "int" if isinstance(x, int) else "float"
        for x in operands
    ]
    return max(dtypes, key=_DTYPES.index)


def as_node(x: Operand, dtype: str = "float") -> Node:
    return x if isinstance(x, Node) else full(x, (), dtype)


def apply(function: str, *operands: Operand, dtype: str = "") -> Node:
    """An elementwise function, by default in the widest dtype of its operands."""
    widest = _widest(operands)
    inputs = [as_node(x, "float" if dtype == "float" else widest) for x in operands]
    return Node(function, inputs, dtype or widest, broadcast_shape(x.shape for x in inputs))


def real(function: str, *operands: Operand) -> Node:
    return apply(function, *operands, dtype="float")


def where(condition: Node, chosen: Operand, otherwise: Operand) -> Node:
    return apply("where", condition, chosen, otherwise, dtype=_widest((chosen, otherwise)))


def cast(x: Node, dtype: str) -> Node:
    if x.dtype == dtype:
        return x
    if x.op == "full" and math.isfinite(x.keys["value"]):
        return full(x.keys["value"], x.shape, dtype)
    return Node("cast", (x,), dtype, x.shape)


def detach(x: Node) -> Node:
    return Node("detach", (x,), x.dtype, x.shape) if x.trainable else x


def gradient_only(x: Node) -> Node:
    """Zeros, through which the gradient reaches x."""
    finite = where(abs(x) < math.inf, x, 0)
    return finite - detach(finite)


def ancestors(roots: Iterable[Node]) -> Iterator[Node]:
    """The roots and all that they derive from, each once."""
    seen: set[Node] = set()
    stack = list(roots)
    while stack:
        node = stack.pop()
        if node not in seen:
            seen.add(node)
            stack += node.inputs
            yield node

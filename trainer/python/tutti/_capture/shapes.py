"""Builders of nodes that move, join or reduce values. Axes may be negative."""

import math
from collections.abc import Iterable, Sequence

from .nodes import Node, Shape, cast, full


def row_major(shape: Shape) -> list[int]:
    strides, step = [], 1
    for length in reversed(shape):
        strides.append(step)
        step *= length
    return strides[::-1]


def plain_strides(shape: Shape, strides: Shape) -> tuple[int, ...]:
    """The stride of an axis of length 1 means nothing, and PyTorch's varies."""
    return tuple(0 if length == 1 else stride for length, stride in zip(shape, strides, strict=True))


def replaced(shape: Shape, axis: int, *lengths: int) -> list[int]:
    axis %= len(shape)
    return [*shape[:axis], *lengths, *shape[axis + 1 :]]


def view(x: Node, shape: Shape, strides: Shape, offset: int = 0) -> Node:
    if x.op == "full":
        return full(x.keys["value"], shape, x.dtype)
    return Node("view", (x,), x.dtype, shape, strides=plain_strides(shape, strides), offset=offset)


def overwrite(x: Node, values: Node, strides: Shape, offset: int) -> Node:
    return Node("overwrite", (x, values), x.dtype, x.shape, strides=plain_strides(values.shape, strides), offset=offset)


def reshape(x: Node, shape: Shape) -> Node:
    assert math.prod(shape) == x.size, f"{x.shape} cannot become {shape}"
    return view(x, shape, row_major(shape))


def permute(x: Node, order: Sequence[int]) -> Node:
    strides = row_major(x.shape)
    return view(x, [x.shape[axis] for axis in order], [strides[axis] for axis in order])


def move_axis(x: Node, source: int, target: int) -> Node:
    order = [axis for axis in range(x.rank) if axis != source % x.rank]
    order.insert(target % x.rank, source % x.rank)
    return permute(x, order)


def expand(x: Node, shape: Shape) -> Node:
    strides = [0] * len(shape) + list(plain_strides(x.shape, row_major(x.shape)))
    return view(x, shape, strides[len(strides) - len(shape) :])


def along(x: Node, axis: int, rank: int) -> Node:
    """All of x on one of `rank` axes."""
    return reshape(x, replaced([1] * rank, axis, x.size))


def narrow(x: Node, axis: int, start: int, length: int, step: int = 1) -> Node:
    strides = row_major(x.shape)
    return view(
        x, replaced(x.shape, axis, length), replaced(strides, axis, strides[axis] * step), start * strides[axis]
    )


def drop_axes(x: Node, axes: Iterable[int]) -> Node:
    dropped = {axis % x.rank for axis in axes}
    return reshape(x, [length for axis, length in enumerate(x.shape) if axis not in dropped])


def select(x: Node, axis: int, index: int) -> Node:
    strides = row_major(x.shape)
    return view(x, replaced(x.shape, axis), replaced(strides, axis), index * strides[axis])


def concat(parts: Sequence[Node], axis: int) -> Node:
    parts = [part for part in parts if part.size]
    if len(parts) == 1:
        return parts[0]
    shape = replaced(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    return Node("concat", parts, parts[0].dtype, shape, axis=axis % len(shape))


def pad(x: Node, before: Shape, after: Shape, value: float = 0) -> Node:
    if not any(before) and not any(after):
        return x
    if value == 0:
        shape = [sum(lengths) for lengths in zip(before, x.shape, after, strict=True)]
        return Node("pad", (x,), x.dtype, shape, before=tuple(before))
    for axis, lengths in enumerate(zip(before, after, strict=True)):
        first, last = (full(value, replaced(x.shape, axis, length), x.dtype) for length in lengths)
        x = concat([first, x, last], axis)
    return x


def axes_of(x: Node, axes: int | Iterable[int] | None) -> list[int]:
    """As in PyTorch, no axis means all of them."""
    listed = [axes] if isinstance(axes, int) else list(axes or range(x.rank))
    return sorted({axis % x.rank for axis in listed}) if x.rank else []


def reduce(op: str, x: Node, axes: int | Iterable[int] | None = None, keep: bool = True) -> Node:
    chosen = axes_of(x, axes)
    shape = [1 if axis in chosen else length for axis, length in enumerate(x.shape)]
    if op == "sum" and x.dtype == "bool":
        x = cast(x, "int")
    result = Node(op, (x,), x.dtype, shape) if x.size else full(0, shape, x.dtype)
    return result if keep else drop_axes(result, chosen)


def count(x: Node, axes: int | Iterable[int] | None) -> int:
    return math.prod(x.shape[axis] for axis in axes_of(x, axes))


def mean(x: Node, axes: int | Iterable[int] | None = None, keep: bool = True) -> Node:
    return reduce("sum", cast(x, "float"), axes, keep) / count(x, axes)


def gather(x: Node, index: Node, axis: int) -> Node:
    shape = replaced(x.shape, axis, index.shape[axis])
    return Node("gather", (x, cast(index, "int")), x.dtype, shape, axis=axis % x.rank)


def scatter(values: Node, index: Node, axis: int, length: int, combine: str = "sum") -> Node:
    inputs = (cast(values, "float"), cast(index, "int"))
    return Node(
        "scatter", inputs, "float", replaced(values.shape, axis, length), axis=axis % values.rank, combine=combine
    )


def matmul(a: Node, b: Node, *bias: Node, exact: bool = False) -> Node:
    exact = exact or a.dtype != "float"
    shape = (*a.shape[:-1], b.shape[-1])
    if not a.size and not bias:
        return full(0, shape)
    return Node("matmul", [cast(x, "float") for x in (a, b, *bias)], "float", shape, exact=exact)


def transform_axis(x: Node, axis: int, matrix: Node) -> Node:
    """Multiplies each line of x along the axis by a matrix [length, new length], never in 16 bits."""
    return Node(
        "transform", (cast(x, "float"), matrix), "float", replaced(x.shape, axis, matrix.shape[1]), axis=axis % x.rank
    )

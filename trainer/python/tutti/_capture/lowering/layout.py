"""Ops that make tensors, or only move their values."""

from collections.abc import Sequence
from typing import Any

from ..nodes import Node, cast, iota, where
from ..problems import Unsupported
from ..shapes import concat, expand, narrow, overwrite, pad, replaced, reshape, row_major, view
from .elementwise import scaled
from .reductions import count_below
from .registry import Call, lowers, lowers_each


@lowers("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided")
def _empty(*args: Any, call: Call) -> float:
    call.results[0].zero_()
    return 0


@lowers("arange")
def _arange(*bounds: float, call: Call) -> Node:
    start, step = bounds[0] if len(bounds) > 1 else 0, bounds[2] if len(bounds) > 2 else 1
    if call.dtype == "int":
        return Node("iota", (), "int", call.shape, strides=(int(step),), offset=int(start))
    steps: Node = scaled(iota(call.shape, 0, "float"), step)
    return steps + start if start else steps


@lowers("constant_pad_nd")
def _pad_with(x: Node, amounts: Sequence[int], value: float = 0) -> Node:
    rest = [0] * (x.rank - len(amounts) // 2)
    before, after = rest + list(amounts[-2::-2]), rest + list(amounts[::-2])
    for axis, (first, last) in enumerate(zip(before, after, strict=True)):
        if first < 0 or last < 0:
            x = narrow(x, axis, max(-first, 0), x.shape[axis] + min(first, 0) + min(last, 0))
    return pad(x, [max(n, 0) for n in before], [max(n, 0) for n in after], value)


@lowers(*(f"{kind}_pad{n}d" for kind in ("reflection", "replication") for n in (1, 2, 3)))
def _pad_from_inside(x: Node, amounts: Sequence[int], *, call: Call) -> Node:
    mirrored = call.op.name.startswith("reflection")
    for axis, before, after in zip(range(-1, -4, -1), amounts[::2], amounts[1::2], strict=False):
        if before or after:
            last = x.shape[axis] - 1
            head = narrow(x, axis, before if mirrored else 0, max(before, 0), -mirrored)
            tail = narrow(x, axis, last - mirrored, max(after, 0), -mirrored)
            x = concat([head, narrow(x, axis, max(-before, 0), last + 1 + min(before, 0) + min(after, 0)), tail], axis)
    return x


@lowers("roll")
def _roll(x: Node, shifts: Sequence[int], axes: Sequence[int] = ()) -> Node:
    if not axes:
        return reshape(_roll(reshape(x, [x.size]), shifts, [0]), x.shape)
    for shift, axis in zip(shifts, axes, strict=True):
        length = x.shape[axis]
        x = concat(
            [narrow(x, axis, length - shift % length, shift % length), narrow(x, axis, 0, length - shift % length)],
            axis,
        )
    return x


@lowers("flip")
def _flip(x: Node, axes: Sequence[int]) -> Node:
    for axis in axes if x.rank else ():
        x = narrow(x, axis, x.shape[axis] - 1, x.shape[axis], -1)
    return x


@lowers("repeat")
def _repeat(x: Node, counts: Sequence[int], *, call: Call) -> Node:
    lengths = [1] * (len(counts) - x.rank) + list(x.shape)
    spaced = reshape(x, [n for length in lengths for n in (1, length)])
    return reshape(expand(spaced, [n for pair in zip(counts, lengths, strict=True) for n in pair]), call.shape)


@lowers("cat", "stack")
def _join(parts: Sequence[Node], axis: int = 0, *, call: Call) -> Node:
    parts = [cast(part, call.dtype) for part in parts]
    if call.op.name == "stack":
        parts = [reshape(part, replaced(call.shape, axis, 1)) for part in parts]
    if all(tensor is call.args[0][0] for tensor in call.args[0]):  # There may be one copy for each sample.
        return _repeat(parts[0], replaced([1] * len(call.shape), axis, len(parts)), call=call)
    return concat(parts, axis)


@lowers("slice_scatter")
def _into_slice(x: Node, values: Node, axis: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Node:
    strides, first = row_major(x.shape), slice(start, end).indices(x.shape[axis])[0]
    return overwrite(x, cast(values, x.dtype), replaced(strides, axis, strides[axis] * step), first * strides[axis])


@lowers("select_scatter")
def _into_place(x: Node, values: Node, axis: int, index: int) -> Node:
    return _into_slice(x, reshape(values, replaced(x.shape, axis, 1)), axis, index)


@lowers("im2col")
def _patches(x: Node, kernel: Any, dilation: Any, padding: Any, stride: Any, *, call: Call) -> Node:
    margins = [0] * (x.rank - 2) + list(padding)
    return reshape(windows(pad(x, margins, margins), kernel, stride, dilation), call.shape)


def windows(x: Node, kernel: Sequence[int], stride: Sequence[int], dilation: Sequence[int]) -> Node:
    """The sliding windows over the last axes, as [other axes, place in the window, place of the window]."""
    lead, strides = x.rank - len(kernel), row_major(x.shape)
    axes = list(zip(x.shape[lead:], strides[lead:], kernel, stride, dilation, strict=True))
    counts = [(length - d * (k - 1) - 1) // s + 1 for length, _, k, s, d in axes]
    steps = [step * d for _, step, _, _, d in axes] + [step * s for _, step, _, s, _ in axes]
    return view(x, [*x.shape[:lead], *kernel, *counts], strides[:lead] + steps)


@lowers("repeat_interleave")
def _repeated_indices(counts: Node, output_size: int | None = None) -> Node:
    if output_size is None and counts.op != "full":
        raise Unsupported
    if counts.op == "full":
        return reshape(
            expand(iota((counts.size, 1), 0), (counts.size, counts.keys["value"])), [counts.size * counts.keys["value"]]
        )
    assert output_size is not None
    return count_below(Node("cumsum", (counts,), "int", counts.shape, axis=0), iota([output_size], 0), right=True)


def _diagonals(shape: Sequence[int]) -> Node:
    return iota(shape[-2:], 1, "float") - iota(shape[-2:], 0, "float")


lowers_each(
    {
        "zeros zeros_like new_zeros zero _efficientzerotensor": lambda *args: 0,
        "ones ones_like new_ones": lambda *args: 1,
        "full full_like new_full fill scalar_tensor": lambda *args: args[-1],
        "eye": lambda *args, call: _diagonals(call.shape).equals(0),
        "tril": lambda x, diagonal=0: where(_diagonals(x.shape) <= diagonal, x, False),
        "triu": lambda x, diagonal=0: where(_diagonals(x.shape) >= diagonal, x, False),
    }
)

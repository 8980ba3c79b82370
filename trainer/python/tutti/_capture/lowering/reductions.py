"""Reductions, scans and orderings."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ..nodes import EXACT_IN_FLOAT, Node, apply, cast, detach, full, iota, real, where
from ..shapes import axes_of, concat, count, drop_axes, gather, mean, narrow, reduce, replaced, reshape
from .elementwise import is_nan, log_add_exp, safe_root
from .registry import Call, lowers, lowers_each

Axes = int | Sequence[int] | None


def _kept(x: Node, axes: Axes, keep: bool) -> Node:
    return x if keep else drop_axes(x, axes_of(x, axes))


@lowers("sum")
def _sum(x: Node, axes: Axes = None, keep: bool = False, *, call: Call) -> Node:
    return reduce("sum", cast(x, call.dtype), axes, keep)


@lowers("var_mean")
def variance_and_mean(
    x: Node, axes: Axes = None, correction: float | None = None, keepdim: bool = False
) -> tuple[Node, Node]:
    average = mean(x, axes)
    centred = x - average
    variance = reduce("sum", centred * centred, axes) / (count(x, axes) - (1 if correction is None else correction))
    return _kept(variance, axes, keepdim), _kept(average, axes, keepdim)


@lowers("std_mean")
def _deviation_and_mean(x: Node, axes: Axes = None, **options: Any) -> tuple[Node, Node]:
    variance, average = variance_and_mean(x, axes, **options)
    return safe_root(variance), average


@lowers("linalg_vector_norm", "norm")
def norm(x: Node, order: float | None = 2, axes: Axes = None, keep: bool = False) -> Node:
    if order is None or order == 2:
        return safe_root(reduce("sum", x * x, axes, keep))
    if order in (0, 1):
        return reduce("sum", abs(x) if order else cast(~x.equals(0), "float"), axes, keep)
    if math.isinf(order):
        return reduce("max" if order > 0 else "min", abs(x), axes, keep)
    return safe_root(reduce("sum", safe_root(abs(x), order), axes, keep), 1 / order)


@lowers("logsumexp")
def _log_sum_exp(x: Node, axes: Axes, keep: bool = False) -> Node:
    largest = reduce("max", detach(x), axes)
    shift = where(abs(largest).equals(math.inf), 0, largest)
    return _kept(real("log", reduce("sum", real("exp", x - shift), axes)) + shift, axes, keep)


def first_extreme(op: str, x: Node, axis: int) -> Node:
    """The index of the first largest or smallest value."""
    x, length = detach(x), x.shape[axis]
    places = iota(x.shape, axis, "float" if length < EXACT_IN_FLOAT else "int")
    return cast(reduce("min", where(x.equals(reduce(op, x, axis)) | is_nan(x), places, length), axis), "int")


@lowers("argmax", "argmin")
def _index_of_extreme(x: Node, axis: int | None = None, keep: bool = False, *, call: Call) -> Node:
    if axis is None or not x.rank:
        x, axis = reshape(x, [x.size]), 0
    return reshape(first_extreme(call.op.name[3:], x, axis), call.shape)


@lowers("max", "min")
def _extreme(x: Node, axis: int | None = None, keep: bool = False, *, call: Call) -> Any:
    if axis is None:
        return reduce(call.op.name, x, keep=False)
    if not x.rank:
        return x, 0
    index = first_extreme(call.op.name, x, axis)
    value = (
        gather(x, index, axis) if x.trainable else reduce(call.op.name, x, axis)
    )  # Only the first gets the gradient.
    return _kept(value, axis, keep), _kept(index, axis, keep)


def _sorted(x: Node, axis: int, descending: bool, start: int, length: int) -> tuple[Node, Node]:
    order = Node("argsort", (detach(x),), "int", x.shape, axis=axis % x.rank, descending=bool(descending))
    index = narrow(order, axis, start, length)
    return gather(x, index, axis), index


@lowers("kthvalue")
def _kth(x: Node, k: int, axis: int = -1, keep: bool = False) -> list[Node]:
    return [_kept(result, axis, keep) for result in _sorted(x, axis, False, k - 1, 1)]


@lowers("median")
def _median(x: Node, axis: int | None = None, keep: bool = False) -> Any:
    if axis is not None:
        return _kth(x, (x.shape[axis] + 1) // 2, axis, keep)
    # The middle is found in the graph, since it is no polynomial in the batch size.
    middle = cast(full(x.size - 1, [1]) / 2, "int")
    value = gather(_sorted(reshape(detach(x), [x.size]), 0, False, 0, x.size)[0], middle, 0)
    chosen = x.equals(reshape(value, ()))
    return reduce("sum", where(chosen, x, 0), keep=False) / reduce("sum", cast(chosen, "float"), keep=False)


def _scan(x: Node, axis: int, combine: Callable[[Node, Node], Node]) -> Node:
    """By doubling: after each round, a place covers twice as many before it."""
    length, reach = x.shape[axis] if x.rank else 1, 1
    while reach < length:
        joined = combine(narrow(x, axis, 0, length - reach), narrow(x, axis, reach, length - reach))
        x, reach = concat([narrow(x, axis, 0, reach), joined], axis), 2 * reach
    return x


@lowers("cummax", "cummin")
def _running_extreme(x: Node, axis: int, *, call: Call) -> tuple[Node, Node]:
    best = _scan(detach(x), axis, lambda a, b: apply("maximum" if call.op.name == "cummax" else "minimum", a, b))
    index = _scan(where(x.equals(best), iota(x.shape, axis), 0), axis, lambda a, b: apply("maximum", a, b))
    return gather(x, index, axis), index


@lowers("prod")
def _product(x: Node, axes: Axes = None, keep: bool = False, *, call: Call) -> Node:
    x = cast(x, call.dtype)
    for axis in axes_of(x, axes):
        while x.shape[axis] > 1:
            x = concat([x, full(1, replaced(x.shape, axis, x.shape[axis] % 2), x.dtype)], axis)
            half = x.shape[axis] // 2
            x = narrow(x, axis, 0, half) * narrow(x, axis, half, half)
    return _kept(x, axes, keep)


@lowers("cumsum")
def _running_sum(x: Node, axis: int, *, call: Call) -> Node:
    return Node("cumsum", (cast(x, call.dtype),), call.dtype, x.shape, axis=axis % x.rank) if x.rank else x


@lowers("searchsorted")
def count_below(
    edges: Node, x: Node, out_int32: bool = False, right: bool = False, side: Any = None, sorter: Any = None
) -> Node:
    values = reshape(x, (*x.shape, 1))
    if edges.rank > 1:
        edges = reshape(edges, replaced(edges.shape, -1, 1, edges.shape[-1]))
    beyond = values < edges if right or side == "right" else values <= edges
    return reduce("sum", cast(~beyond, "float"), -1, keep=False)


lowers_each(
    {
        "mean": lambda x, axes=None, keep=False: mean(x, axes, keep),
        "amax": lambda x, axes=None, keep=False: reduce("max", x, axes, keep),
        "amin": lambda x, axes=None, keep=False: reduce("min", x, axes, keep),
        "any _is_any_true": lambda x, axes=None, keep=False: reduce("max", cast(cast(x, "bool"), "float"), axes, keep),
        "all _is_all_true": lambda x, axes=None, keep=False: ~reduce("max", cast(~x, "float"), axes, keep),
        "var": lambda *args, **options: variance_and_mean(*args, **options)[0],
        "std": lambda *args, **options: _deviation_and_mean(*args, **options)[0],
        "sort": lambda x, dim=-1, descending=False, stable=None: _sorted(x, dim, descending, 0, x.shape[dim]),
        "topk": lambda x, k, axis=-1, largest=True, in_order=True: _sorted(x, axis, largest, 0, k),
        "cumprod": lambda x, axis, *, call: _scan(cast(x, call.dtype), axis, Node.__mul__),
        "logcumsumexp _logcumsumexp": lambda x, axis: _scan(x, axis, log_add_exp),
        "bucketize": lambda x, edges, **options: count_below(edges, x, **options),
    }
)

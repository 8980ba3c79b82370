"""Pooling over windows."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from ..nodes import Node, cast, constant, detach
from ..shapes import along, drop_axes, expand, gather, pad, reshape, row_major
from .layers import per_axis
from .layout import windows
from .reductions import first_extreme
from .registry import Call, lowers


def _window(axes: int, kernel: Any, stride: Any, padding: Any, dilation: Any) -> dict[str, list[int]]:
    options = {"kernel": kernel, "stride": stride or kernel, "padding": padding, "dilation": dilation}
    return {key: per_axis(values, axes) for key, values in options.items()}


def _overhang(x: Node, shape: Sequence[int], window: dict[str, list[int]]) -> list[int]:
    """How far the last window reaches beyond the padding on each axis, as it may with ceil_mode."""
    lead = x.rank - len(window["kernel"])
    axes = zip(x.shape[lead:], shape[lead:], *window.values(), strict=True)
    return [0] * lead + [max((m - 1) * s + d * (k - 1) + 1 - n - 2 * p, 0) for n, m, k, s, p, d in axes]


def _pool(op: str, x: Node, shape: Sequence[int], window: dict[str, list[int]], filler: float) -> Node:
    x = pad(cast(x, "float"), [0] * x.rank, _overhang(x, shape, window), filler)
    batch = [1] * (len(window["kernel"]) + 2 - x.rank)
    return reshape(Node(op, (reshape(x, [*batch, *x.shape]),), "float", [*batch, *shape], **window), shape)


def _places_of_maxima(x: Node, places: Node, shape: Sequence[int], window: dict[str, list[int]]) -> Node:
    lead = x.rank - len(window["kernel"])
    before = [0] * lead + window["padding"]
    after = [margin + extra for margin, extra in zip(before, _overhang(x, shape, window), strict=True)]

    def listed(values: Node) -> Node:
        each = windows(pad(values, before, after, -math.inf), window["kernel"], window["stride"], window["dilation"])
        return reshape(each, [*shape[:lead], math.prod(window["kernel"]), *shape[lead:]])

    first = first_extreme("max", listed(detach(cast(x, "float"))), lead)
    return drop_axes(gather(listed(expand(places, x.shape)), first, lead), [lead])


def _places(x: Node, axes: int) -> Node:
    lengths = [1] * (x.rank - axes) + list(x.shape[-axes:])
    return Node(
        "iota", (), "float", lengths, strides=(0,) * (x.rank - axes) + tuple(row_major(x.shape[-axes:])), offset=0
    )


@lowers("max_pool2d_with_indices", "max_pool3d_with_indices")
def _max_pool(
    x: Node,
    kernel: Any,
    stride: Any = (),
    padding: Any = (0,),
    dilation: Any = (1,),
    ceil_mode: bool = False,
    *,
    call: Call,
) -> tuple[Node, Node]:
    axes = 2 if "2d" in call.op.name else 3
    window = _window(axes, kernel, stride, padding, dilation)
    return _pool("max_pool", x, call.shape, window, -math.inf), _places_of_maxima(
        x, _places(x, axes), call.shape, window
    )


@lowers("adaptive_max_pool2d", "adaptive_max_pool3d")
def _adaptive_max_pool(x: Node, size: Sequence[int], *, call: Call) -> tuple[Node, Node]:
    """Unequal windows become equal ones by repeating their last values."""
    places, kernel = _places(x, len(size)), []
    for axis, count in enumerate(size, x.rank - len(size)):
        length, steps = x.shape[axis], torch.arange(count)[:, None]
        first, end = steps * length // count, -(-(steps + 1) * length // count)
        kernel.append(int((end - first).max()))
        if length % count:
            index = along(constant(torch.minimum(first + torch.arange(kernel[-1]), end - 1)), axis, x.rank)
            x, places = gather(x, index, axis), gather(places, index, axis)
    window = _window(len(size), kernel, kernel, (0,), (1,))
    return _pool("max_pool", x, call.shape, window, -math.inf), _places_of_maxima(x, places, call.shape, window)


@lowers("avg_pool2d", "avg_pool3d")
def _average_pool(x: Node, kernel: Any, stride: Any = (), padding: Any = (0,), *options: Any, call: Call) -> Node:
    axes = 2 if "2d" in call.op.name else 3
    window = _window(axes, kernel, stride, padding, (1,))
    y = _pool("average_pool", x, call.shape, window, 0)
    if not options:
        return y
    # The options only change what each sum is divided by, which pooling ones shows.
    ones = torch.ones(1, 1, *x.shape[-axes:], dtype=torch.float64)
    overhang = [n for extra in reversed(_overhang(x, call.shape, window)) for n in (0, extra)][: 2 * axes]
    plain = call.op.func(torch.constant_pad_nd(ones, overhang), kernel, stride, padding)
    correction = (call.op.func(ones, *call.args[1:]) / plain)[0, 0]
    return y if bool((correction == 1).all()) else y * constant(correction)

"""Interpolation, adaptive averages and grid sampling."""

import functools
import itertools
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..nodes import EXACT_IN_FLOAT, Node, Operand, cast, constant, detach, real, where
from ..problems import Unsupported
from ..shapes import along, expand, gather, mean, replaced, reshape, select, transform_axis
from .registry import Call, lowers

_MOST_GATHERS = 4
_PROBED_AT_ONCE = 1 << 22  # values
_NEAREST, _BICUBIC = 1, 2
_CUBIC = -0.75  # the parameter of Keys's kernel in PyTorch
_ZEROS, _REFLECTION = 0, 2


class _Taps(NamedTuple):
    """For each new place along an axis, the old places that it mixes. Both are [new length, taps]."""

    places: Tensor
    weights: Tensor


@functools.lru_cache(maxsize=64)
def _probe(func: Any, axes: int, axis: int, old: int, new: int, options: tuple[Any, ...]) -> _Taps:
    """These ops are linear and treat each axis by itself, so their results on unit impulses say all about them."""
    found = []
    for sources in torch.arange(old).split(max(_PROBED_AT_ONCE // max(old, new), 1)):
        # The other axes have length 2, since PyTorch's antialiased kernels go wrong on a lone column.
        impulses = (sources[:, None] == torch.arange(old)).float().view(1, -1, *replaced([1] * axes, axis, old))
        lengths = replaced([2] * axes, axis, old)
        responses = func(impulses.expand(1, -1, *lengths).contiguous(), replaced(lengths, axis, new), *options)
        lines = responses[0].movedim(axis + 1, 1).reshape(len(sources), new, -1)[..., 0]
        source, target = lines.nonzero().unbind(1)
        found.append((target, sources[source], lines[source, target]))
    target, source, weight = (torch.cat(column) for column in zip(*found, strict=True))
    order = target.argsort(stable=True)
    target, source, weight = target[order], source[order], weight[order]
    first = torch.searchsorted(target, torch.arange(new))
    tap = torch.arange(len(target)) - first[target]
    places = source[first][:, None].repeat(1, int(tap.max()) + 1)
    return _Taps(
        places.index_put((target, tap), source), weight.new_zeros(places.shape).index_put((target, tap), weight)
    )


@lowers(
    *(f"{kind}{n}d" for kind in ("upsample_nearest", "_upsample_nearest_exact") for n in (1, 2, 3)),
    *("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d"),
    *("_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa", "_adaptive_avg_pool2d", "_adaptive_avg_pool3d"),
)
def _resample(x: Node, size: Any, *options: Any, call: Call) -> Node:
    axes, repeats = len(size), [1] * x.rank
    flags = tuple(option for option in options if isinstance(option, bool))
    scales = options[len(flags) :]
    for axis in range(-1, -axes - 1, -1):
        old, new = x.shape[axis], call.shape[axis]
        own_scale = tuple(scale if other == axes + axis else None for other, scale in enumerate(scales))
        places, weights = _probe(call.op.func, axes, axes + axis, old, new, flags + own_scale)
        taps, even = places.shape[1], torch.allclose(weights, weights.new_tensor(1 / places.shape[1]))
        if even and new % old == 0 and torch.equal(places, torch.arange(new)[:, None] // (new // old)):
            repeats[axis] = new // old
        elif even and torch.equal(places.flatten(), torch.arange(old)):
            x = mean(reshape(x, replaced(x.shape, axis, new, taps)), x.rank + axis + 1, keep=False)
        elif taps <= _MOST_GATHERS:
            terms = [gather(x, along(constant(column), axis, x.rank), axis) for column in places.unbind(1)]
            if taps > 1:
                terms = [t * along(constant(w), axis, x.rank) for t, w in zip(terms, weights.unbind(1), strict=True)]
            x = functools.reduce(Node.__add__, terms)
        else:
            x = transform_axis(x, axis, constant(weights.new_zeros(new, old).scatter_add(1, places, weights).T))
    pairs = list(zip(x.shape, repeats, strict=True))
    spaced = reshape(x, [n for length, times in pairs for n in ((length, 1) if times > 1 else (length,))])
    return reshape(expand(spaced, [n for pair in pairs for n in (pair if pair[1] > 1 else pair[:1])]), call.shape)


def _brought_inside(place: Node, length: int, padding: int, corners: bool) -> Node:
    if padding == _ZEROS:
        return place
    if padding == _REFLECTION:
        start, span = (0, length - 1) if corners else (-0.5, length)
        folded = real("fmod", abs(place - start), max(2 * span, 1))
        place = where(folded > span, 2 * span - folded, folded) + start
    return where(place <= 0, 0, where(place >= length - 1, length - 1, place))


def _neighbours(grid: Node, length: int, mode: int, padding: int, corners: bool) -> list[tuple[Node, Operand]]:
    """The places along one axis that a point mixes, and their weights."""
    place = (grid + 1) * ((length - 1) / 2) if corners else ((grid + 1) * length - 1) / 2
    if mode != _BICUBIC:
        place = _brought_inside(place, length, padding, corners)
    if mode == _NEAREST:
        return [(real("round", detach(place)), 1.0)]
    below = real("floor", detach(place))
    t, rest = place - below, below + 1 - place
    if mode != _BICUBIC:
        return [(below, rest), (below + 1, t)]
    near = [((_CUBIC + 2) * d - (_CUBIC + 3)) * d * d + 1 for d in (t, rest)]
    weights = [_CUBIC * t * rest * rest, *near, _CUBIC * rest * t * t]
    return [(_brought_inside(below + i, length, padding, corners), weight) for i, weight in enumerate(weights, -1)]


@lowers("grid_sampler_2d", "grid_sampler_3d")
def _sample_grid(x: Node, grid: Node, mode: int, padding: int, corners: bool, *, call: Call) -> Node:
    lengths = x.shape[2:]
    if math.prod(lengths) >= EXACT_IN_FLOAT:
        raise Unsupported("on more than 2^24 places")
    points = reshape(grid, (grid.shape[0], 1, math.prod(grid.shape[1:-1]), len(lengths)))
    by_axis = []
    for axis, length in enumerate(lengths):
        step, choices = math.prod(lengths[axis + 1 :]), []
        for at, weight in _neighbours(select(points, -1, len(lengths) - 1 - axis), length, mode, padding, corners):
            inside = (at >= 0) & (at < length)
            choices.append((where(inside, at, 0) * step, where(inside, weight, 0)))
        by_axis.append(choices)
    flat, terms = reshape(x, (*x.shape[:2], math.prod(lengths))), []
    for corner in itertools.product(*by_axis):
        offsets, weights = zip(*corner, strict=True)
        index = cast(functools.reduce(Node.__add__, offsets), "int")
        terms.append(gather(flat, index, 2) * functools.reduce(Node.__mul__, weights))
    return reshape(functools.reduce(Node.__add__, terms), call.shape)

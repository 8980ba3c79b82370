"""Fourier transforms, as products with constant matrices."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..nodes import Node, constant
from ..pairs import Pair, as_pair
from ..pruning import Modes, Spectrum, with_zeros, without_zeros
from ..shapes import concat, move_axis, narrow, pad, replaced, reshape, transform_axis
from .registry import COMPLEX_HANDLERS, lowers

_LONGEST_DIRECT = 128
_LARGEST_DIRECT_PRIME = 512


def _constant(z: Tensor) -> Pair:
    return Pair(constant(z.real), constant(z.imag))


def _roots(exponents: Tensor, length: int, sign: int) -> Tensor:
    return torch.exp((exponents % length).double() * (sign * 2j * math.pi / length))


def _matrix(rows: int, columns: int, length: int, sign: int) -> Tensor:
    return _roots(torch.arange(rows)[:, None] * torch.arange(columns), length, sign)


def _padded(z: Pair, axis: int, length: int) -> Pair:
    zeros = [0] * z.re.rank
    return z.each(lambda part: pad(part, zeros, replaced(zeros, axis, length - part.shape[axis])))


def _transform(z: Pair, axis: int, sign: int, scale: float, kept: int) -> Pair:
    """The first `kept` terms of the transform along an axis."""
    length = z.re.shape[axis]
    factor = max(n for n in range(1, math.isqrt(length) + 1) if length % n == 0)
    if length <= (_LONGEST_DIRECT if factor > 1 else _LARGEST_DIRECT_PRIME):
        return _between(z, axis, torch.arange(length), torch.arange(kept), length, sign, scale)
    z = z.each(lambda part: move_axis(part, axis, -1))
    z = _in_two_factors(z, factor, sign, scale) if factor > 1 else _as_convolution(z, sign, scale)
    return z.each(lambda part: move_axis(narrow(part, -1, 0, kept), -1, axis))


def _in_two_factors(z: Pair, rows: int, sign: int, scale: float) -> Pair:
    """One step of Cooley and Tukey's method, along the last axis."""
    shape = z.re.shape
    columns = shape[-1] // rows
    z = _transform(z.each(lambda part: reshape(part, (z.re.size // shape[-1], rows, columns))), 1, sign, 1, rows)
    z = _transform(z.times(_constant(_matrix(rows, columns, shape[-1], sign))), 2, sign, scale, columns)
    return z.each(lambda part: reshape(move_axis(part, 2, 1), shape))


def _as_convolution(z: Pair, sign: int, scale: float) -> Pair:
    """Bluestein's method for a prime length, along the last axis."""
    length = z.re.shape[-1]
    padded = 1 << (2 * length - 2).bit_length()
    chirp = _roots(torch.arange(length) ** 2, 2 * length, sign)
    inverse = _roots(torch.arange(length) ** 2, 2 * length, -sign)
    kernel = torch.cat([inverse, inverse.new_zeros(padded - 2 * length + 1), inverse[1:].flip(0)])
    spectrum = _transform(_padded(z.times(_constant(chirp)), -1, padded), -1, -1, 1, padded)
    return _transform(spectrum.times(_constant(torch.fft.fft(kernel))), -1, 1, scale / padded, length).times(
        _constant(chirp)
    )


def _scale(length: int, normalization: int) -> float:
    return (1, 1 / math.sqrt(length), 1 / length)[normalization]


def _between(z: Pair, axis: int, sources: Tensor, targets: Tensor, length: int, sign: int, scale: float) -> Pair:
    """The transform from some places along an axis to some others."""
    matrix = _constant(scale * _roots(sources[:, None] * targets, length, sign))
    return z.times(matrix, lambda x, m: transform_axis(x, axis, m))


def _over_axes(z: Pair, lengths: dict[int, int], sign: int, normalization: int, given: Modes, wanted: Modes) -> Pair:
    """Along an axis in `given`, z holds only those places.

    Whatever shrinks the tensor comes first, and the last axis first.
    """
    for axis in sorted(lengths, key=lambda axis: (axis not in wanted, axis in given, -axis)):
        length, scale = lengths[axis], _scale(lengths[axis], normalization)
        targets = wanted.get(axis, torch.arange(length))
        if axis in given or len(targets) <= min(length - 1, _LONGEST_DIRECT):
            z = _between(z, axis, given.get(axis, torch.arange(length)), targets, length, sign, scale)
        else:
            z = _transform(z, axis, sign, scale, len(targets))
    return z


def _marked(axes: Sequence[int], at: Callable[[Modes], Pair]) -> Pair:
    """The whole spectrum, which knows how to compute a part of itself."""
    whole = at({})
    whole.re.spectrum, whole.im.spectrum = Spectrum(axes, lambda m: at(m).re), Spectrum(axes, lambda m: at(m).im)
    return whole


@lowers("_fft_c2c", table=COMPLEX_HANDLERS)
def _complex_to_complex(z: Pair, axes: Sequence[int], normalization: int, forward: bool) -> Pair:
    lengths, (few, given) = {axis: z.re.shape[axis] for axis in axes}, without_zeros(z)
    others = {axis: places for axis, places in given.items() if axis not in axes}

    def at(wanted: Modes) -> Pair:
        result = _over_axes(few, lengths, -1 if forward else 1, normalization, given, wanted)
        return result.each(lambda part: with_zeros(part, others, z.re.shape))

    return at({}) if others else _marked(axes, at)


@lowers("_fft_r2c", table=COMPLEX_HANDLERS)
def _real_to_complex(x: Node, axes: Sequence[int], normalization: int, one_sided: bool) -> Pair:
    lengths = {axis: x.shape[axis] for axis in axes}
    half = {axes[-1]: torch.arange(x.shape[axes[-1]] // 2 + 1)} if one_sided else {}
    return _marked(axes, lambda wanted: _over_axes(as_pair(x), lengths, -1, normalization, {}, half | wanted))


@lowers("_fft_c2r", table=COMPLEX_HANDLERS)
def _complex_to_real(z: Pair, axes: Sequence[int], normalization: int, length: int) -> Node:
    """Each term but the first and the middle one also stands for its conjugate, so it counts twice."""
    shape, axis, (z, given) = z.re.shape, axes[-1], without_zeros(z)
    z = _over_axes(z, {other: shape[other] for other in axes[:-1]}, 1, normalization, given, {})
    terms = given.get(axis, torch.arange(shape[axis]))
    weights = torch.where(2 * terms % length == 0, 1.0, 2.0).double() * _scale(length, normalization)
    if len(terms) <= _LONGEST_DIRECT:
        # One product, of both parts side by side, writes the large result only once.
        matrix = weights[:, None] * _roots(terms[:, None] * torch.arange(length), length, 1)
        x = transform_axis(concat(z, axis), axis, constant(torch.cat([matrix.real, -matrix.imag])))
    else:
        weighted = z.each(lambda part: part * constant(weights.view(replaced([1] * part.rank, axis, -1))))
        x = _transform(_padded(weighted, axis, length), axis, 1, 1, length).re
    return with_zeros(x, {other: places for other, places in given.items() if other not in axes}, shape)

"""Fourier transforms, as products with constant matrices."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..nodes import Node, constant
from ..pairs import Pair, as_pair
from ..shapes import move_axis, narrow, pad, replaced, reshape, transform_axis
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
        return z.times(_constant(scale * _matrix(length, kept, length, sign)), lambda x, m: transform_axis(x, axis, m))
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


@lowers("_fft_c2c", table=COMPLEX_HANDLERS)
def _complex_to_complex(z: Pair, axes: Sequence[int], normalization: int, forward: bool) -> Pair:
    for axis in axes:
        length = z.re.shape[axis]
        z = _transform(z, axis, -1 if forward else 1, _scale(length, normalization), length)
    return z


@lowers("_fft_r2c", table=COMPLEX_HANDLERS)
def _real_to_complex(x: Node, axes: Sequence[int], normalization: int, one_sided: bool) -> Pair:
    length = x.shape[axes[-1]]
    z = _transform(as_pair(x), axes[-1], -1, _scale(length, normalization), length // 2 + 1 if one_sided else length)
    return _complex_to_complex(z, axes[:-1], normalization, True)


@lowers("_fft_c2r", table=COMPLEX_HANDLERS)
def _complex_to_real(z: Pair, axes: Sequence[int], normalization: int, length: int) -> Any:
    """Each term but the first and the middle one also stands for its conjugate, so it counts twice."""
    z, axis = _complex_to_complex(z, axes[:-1], normalization, False), axes[-1]
    terms = torch.arange(z.re.shape[axis])
    weights = torch.where(2 * terms % length == 0, 1.0, 2.0).double() * _scale(length, normalization)
    if length <= _LONGEST_DIRECT:
        matrix = weights[:, None] * _matrix(len(terms), length, length, 1)
        return transform_axis(z.re, axis, constant(matrix.real)) - transform_axis(z.im, axis, constant(matrix.imag))
    weighted = z.each(lambda part: part * constant(weights.view(replaced([1] * part.rank, axis, -1))))
    return _transform(_padded(weighted, axis, length), axis, 1, 1, length).re

"""Finds how a number depends on the batch size N, from its values at three sizes."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

_TOLERANCE = 1e-6  # A number may have passed through 32 bits.
_POWERS = (1, -1, 0.5, -0.5, 2, -2)


class NoFit(Exception):
    pass


def _quadratic(sizes: Sequence[int], values: Sequence[int]) -> list[int] | None:
    (x, y, z), (u, v, w) = sizes, values
    slope = Fraction(v - u, y - x)
    c = (Fraction(w - v, z - y) - slope) / (z - x)
    b = slope - c * (x + y)
    terms = [u - b * x - c * x * x, b, c]
    return [int(term) for term in terms] if all(term.denominator == 1 for term in terms) else None


def _linear(sizes: Sequence[int], values: Sequence[float]) -> list[float] | None:
    slope = (values[2] - values[0]) / (sizes[2] - sizes[0])
    start, margin = values[0] - slope * sizes[0], _TOLERANCE * max(map(abs, values))
    if abs(start + slope * sizes[1] - values[1]) > margin:
        return None
    return [0.0, values[2] / sizes[2], 0.0] if abs(start) <= margin else [start, slope, 0.0]


def _whole(values: Sequence[float]) -> list[int] | None:
    near = all(abs(value - round(value)) <= _TOLERANCE * abs(value) < 0.01 for value in values)
    return [round(value) for value in values] if near or all(value == round(value) for value in values) else None


def fit_integer(sizes: Sequence[int], values: Sequence[int]) -> Any:
    if values[0] == values[1] == values[2]:
        return values[0]
    terms = _quadratic(sizes, values)
    if terms is None:
        raise NoFit(values)
    return {"n": terms}


def fit_value(sizes: Sequence[int], values: Sequence[float]) -> Any:
    if len({repr(float(value)) for value in values}) == 1:
        return values[0] + 0 if math.isfinite(values[0]) else repr(values[0])
    if not all(map(math.isfinite, values)):
        raise NoFit(values)
    bases = {power: [x ** (1 / power) for x in values] for power in _POWERS if power == 1 or min(values) > 0}
    if max(values) < 0:
        bases[-1] = [1 / value for value in values]
    # Three values lie on some parabola whatever they are, so only a line or whole coefficients count as evidence.
    fits = [(power, _linear(sizes, base)) for power, base in bases.items()]
    quadratics = [(power, _quadratic(sizes, whole)) for power, base in bases.items() if (whole := _whole(base))]
    for power, terms in [*(fit for fit in quadratics if fit[1] and not fit[1][2]), *fits, *quadratics]:
        if terms is not None:
            return {"n": terms} | ({} if power == 1 else {"power": power})
    raise NoFit(values)

"""Ops on complex tensors, in terms of their real and imaginary parts."""

import functools
from collections.abc import Callable
from typing import Any

from ..nodes import Node, full, real, where
from ..pairs import Pair, as_pair, is_zero
from ..shapes import matmul
from . import reductions
from .elementwise import safe_root
from .registry import COMPLEX_HANDLERS, HANDLERS, Call, lowers, lowers_each

# These are linear in their complex and real operands together, so each part goes through the real handler.
_LINEAR = (
    "clone _to_copy copy neg sum mean cumsum cat stack roll flip repeat tril triu where index index_select gather "
    "index_put _index_put_impl index_add index_copy scatter_add slice_scatter select_scatter zeros zeros_like "
    "new_zeros zero empty empty_like empty_strided new_empty new_empty_strided _efficientzerotensor reflection_pad1d "
    "reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d"
)


def _part(value: Any, index: int) -> Any:
    if isinstance(value, Pair):
        return value[index]
    if isinstance(value, list):
        return [_part(item, index) for item in value]
    return full(0, value.shape) if index and isinstance(value, Node) and value.dtype == "float" else value


@lowers(*_LINEAR.split(), table=COMPLEX_HANDLERS)
def _by_parts(*args: Any, call: Call, **kwargs: Any) -> Any:
    if call.op.name in ("_to_copy", "copy"):
        return args[call.op.name == "copy"]
    re, im = (HANDLERS[call.op.name](call, _part(list(args), index), kwargs) for index in (0, 1))
    return Pair(re, im) if isinstance(re, Node) else re


def _times(a: Any, b: Any, multiply: Callable[[Node, Node], Node] = Node.__mul__) -> Pair:
    return as_pair(a).times(as_pair(b), multiply)


def _plus(a: Any, b: Any, alpha: complex = 1) -> Pair:
    a, b = as_pair(a), as_pair(b) if alpha == 1 else _times(b, alpha)
    return Pair(a.re + b.re, a.im + b.im)


def _squared_length(z: Pair) -> Node:
    return z.re * z.re + z.im * z.im


def _length(z: Pair) -> Node:
    return safe_root(_squared_length(z))


def _divide(dividend: Any, divisor: Any) -> Pair:
    a, b = as_pair(dividend), as_pair(divisor)
    if is_zero(b.im):
        return a.each(lambda part: part / b.re)
    square = _squared_length(b)
    return a.times(b.conjugate()).each(lambda part: part / square)


def _angle(z: Pair) -> Node:
    return real("atan2", z.im, where(z.re.equals(0) & z.im.equals(0), 1, z.re))


def _polar(length: Node, angle: Node) -> Pair:
    return Pair(length * real("cos", angle), length * real("sin", angle))


def _exp(z: Pair) -> Pair:
    return _polar(real("exp", z.re), z.im)


def _log(z: Pair) -> Pair:
    return Pair(real("log", _squared_length(z)) / 2, _angle(z))


def _power(z: Any, exponent: Any) -> Pair:
    if not isinstance(exponent, Node | Pair) and exponent in (1, 2, 3, 4):
        return functools.reduce(Pair.times, [as_pair(z)] * int(exponent.real))
    return _exp(_times(_log(as_pair(z)), exponent))


def _padded(z: Pair, amounts: Any, value: complex = 0, *, call: Call) -> Pair:
    handler = HANDLERS["constant_pad_nd"]
    return Pair(handler(call, [z.re, amounts, value.real], {}), handler(call, [z.im, amounts, value.imag], {}))


def _filled(z: Pair, mask: Node, value: Any) -> Pair:
    return Pair(*(where(mask, new, old) for new, old in zip(as_pair(value), z, strict=True)))


def _add_product(x: Any, a: Pair, b: Pair, beta: complex = 1, alpha: complex = 1) -> Pair:
    return _plus(x if beta == 1 else _times(x, beta), a.times(b, matmul), alpha)


def _equal(left: Any, right: Any) -> Node:
    a, b = as_pair(left), as_pair(right)
    return a.re.equals(b.re) & a.im.equals(b.im)


lowers_each(
    {
        "ones ones_like new_ones": lambda *args: 1,
        "full full_like new_full fill scalar_tensor": lambda *args: args[-1],
        "complex": lambda re, im: Pair(re, im),
        "polar": _polar,
        "conj_physical _conj_physical": lambda z: z.conjugate(),
        "add": _plus,
        "sub": lambda a, b, alpha=1: _plus(a, b, -alpha),
        "rsub": lambda a, b, alpha=1: _plus(b, a, -alpha),
        "mul": lambda a, b: _times(a, b),
        "div": _divide,
        "reciprocal": lambda z: _divide(1, z),
        "mm bmm": lambda a, b: _times(a, b, matmul),
        "addmm baddbmm": _add_product,
        "abs": _length,
        "angle": _angle,
        "sgn": lambda z: _divide(z, where(_length(z).equals(0), 1, _length(z))),
        "exp": _exp,
        "log": _log,
        "pow": _power,
        "sqrt": lambda z: _polar(safe_root(_squared_length(z), 0.25), _angle(z) / 2),
        "eq": _equal,
        "ne": lambda a, b: ~_equal(a, b),
        "linalg_vector_norm": lambda z, *args: reductions.norm(_length(z), *args),
        "constant_pad_nd": _padded,
        "masked_fill": _filled,
    },
    COMPLEX_HANDLERS,
)

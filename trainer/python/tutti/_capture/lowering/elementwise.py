"""Arithmetic, comparisons and logic."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..nodes import Node, Operand, apply, as_node, cast, detach, full, real, where
from ..problems import Unsupported
from .registry import Call, lowers, lowers_each

_REAL = (
    "sqrt exp expm1 log log1p sin cos tan asin acos atan sinh cosh asinh acosh atanh erf erfc lgamma digamma tanh "
    "sigmoid"
)
lowers_each({name: functools.partial(real, name) for name in [*_REAL.split(), "atan2"]})
lowers_each({name: functools.partial(apply, name) for name in ("abs", "sign", "maximum", "minimum", "fmod")})


def scaled(x: Operand, factor: float) -> Any:
    return x if factor == 1 else x * factor


def is_nan(x: Node) -> Node:
    return ~x.equals(x)


def safe_root(x: Node, power: float = 0.5) -> Node:
    """A root whose gradient at 0 is 0, as in PyTorch's norms."""
    zero = x.equals(0)
    return where(zero, 0, _power(where(zero, 1, x), power))


@lowers("pow")
def _power(x: Operand, exponent: Operand) -> Node:
    if isinstance(x, Node) and not isinstance(exponent, Node):
        if exponent in (1, 2, 3):
            return functools.reduce(Node.__mul__, [x] * int(exponent))
        if exponent in (0.5, -0.5):
            return real("sqrt", x) if exponent > 0 else 1 / real("sqrt", x)
        if exponent == 0:
            return full(1)
    return apply("pow", x, exponent)


@lowers("floor", "ceil", "trunc", "round")
def _rounded(x: Node, decimals: int = 0, *, call: Call) -> Node:
    if x.dtype != "float":
        return x
    return real("round", x * 10.0**decimals) / 10.0**decimals if decimals else real(call.op.name, x)


@lowers("remainder")
def _remainder(a: Operand, b: Operand) -> Node:
    rest = apply("fmod", a, b)
    return where(apply("sign", rest) * apply("sign", b) < 0, rest + b, rest)


@lowers("floor_divide")
def _floor_divide(a: Operand, b: Operand) -> Node:
    multiple = detach(a - _remainder(a, b))
    return real("round", multiple / b) if multiple.dtype == "float" else apply("divide", multiple, b, dtype="int")


@lowers("div")
def _divide(a: Operand, b: Operand, rounding_mode: str | None = None, *, call: Call) -> Node:
    if rounding_mode == "floor":
        return _floor_divide(a, b)
    quotient = apply("divide", a, b, dtype=call.dtype)
    return real("trunc", quotient) if rounding_mode and call.dtype == "float" else quotient


def clamp(x: Node, min: Operand | None = None, max: Operand | None = None) -> Node:
    """Unlike a maximum, it gives x the whole gradient at a bound."""
    if min is not None:
        x = where(x < min, min, x)
    return x if max is None else where(x > max, max, x)


def _share_at_tie(function: Callable[[Tensor], Tensor]) -> float:
    """How much of the gradient reaches x where it equals a bound of 0. Versions of PyTorch differ."""
    with torch.inference_mode(False), torch.enable_grad():
        x = torch.zeros((), device="cpu", requires_grad=True)
        return float(torch.autograd.grad(function(x), x)[0])


_SHARE_AT_NUMBER = _share_at_tie(lambda x: x.clamp(min=0))
_SHARE_AT_TENSOR = _share_at_tie(lambda x: x.clamp(min=x.detach()))
_SHARE_IN_FMAX = _share_at_tie(lambda x: x.fmax(x.detach()))


def _bounded(x: Node, bound: Operand, function: str, share: float) -> Node:
    if share == 0.5:
        return apply(function, x, bound)
    low, high = (x, bound) if function == "maximum" else (bound, x)
    return where(apply("less" if share else "less_equal", low, high, dtype="bool"), bound, x)


@lowers("clamp")
def _clamp(x: Node, min: Operand | None = None, max: Operand | None = None) -> Node:
    for bound, function in ((min, "maximum"), (max, "minimum")):
        if bound is not None:
            x = _bounded(x, bound, function, _SHARE_AT_TENSOR if isinstance(bound, Node) else _SHARE_AT_NUMBER)
    return x


@lowers("fmax", "fmin")
def _extreme_of_numbers(a: Node, b: Node, *, call: Call) -> Node:
    extreme = _bounded(a, b, f"{call.op.name[1:]}imum", _SHARE_IN_FMAX)
    return where(is_nan(b), a, where(is_nan(a), b, extreme))


@lowers("lt")
def _less(a: Node, b: Operand) -> Node | bool:
    source = a
    while source.op == "view":
        source = source.inputs[0]
    # `if torch.rand([]) < layer_drop` is no branch when the rate is 0.
    if source.op == "random" and source.keys["distribution"] == "uniform" and not isinstance(b, Node) and b <= 0:
        return False
    return a < b


@lowers("bitwise_and", "bitwise_or", "bitwise_xor")
def _bitwise(left: Operand, right: Operand, *, call: Call) -> Node:
    a, b = as_node(left, call.dtype), as_node(right, call.dtype)
    if call.dtype == "bool":
        return a & b if call.op.name == "bitwise_and" else a | b if call.op.name == "bitwise_or" else ~a.equals(b)
    if "bool" in (a.dtype, b.dtype):  # Only the lowest bit of the other can meet it.
        both = _remainder(a, 2) * _remainder(b, 2)
    elif b.op == "full" and b.keys["value"] & (b.keys["value"] + 1) == 0 and b.keys["value"] >= 0:
        both = _remainder(a, b.keys["value"] + 1)
    else:
        both = _common_bits(a, b, call.results[0].dtype)
    return both if call.op.name == "bitwise_and" else a + b - both * (1 if call.op.name == "bitwise_or" else 2)


def _common_bits(a: Node, b: Node, dtype: Any) -> Node:
    bits = min(torch.iinfo(dtype).bits, 31)
    both: Node = (a < 0) * (b < 0) * -(2**bits)
    for bit in range(bits):
        a_bit, b_bit = _remainder(a, 2), _remainder(b, 2)
        both = both + a_bit * b_bit * 2**bit
        a, b = apply("divide", a - a_bit, 2), apply("divide", b - b_bit, 2)
    return both


@lowers("bitwise_not")
def _complement(x: Node, *, call: Call) -> Node:
    return ~x if x.dtype == "bool" else (255 if call.results[0].dtype == torch.uint8 else -1) - x


@lowers("nan_to_num")
def _nan_to_num(x: Node, nan: float | None = None, posinf: float | None = None, neginf: float | None = None) -> Node:
    if x.dtype != "float":
        return x
    largest = torch.finfo(torch.float32).max
    x = where(is_nan(x), nan or 0, x)
    x = where(x.equals(math.inf), largest if posinf is None else posinf, x)
    return where(x.equals(-math.inf), -largest if neginf is None else neginf, x)


@lowers("xlogy", "special_xlog1py")
def _times_log(x: Operand, y: Operand, *, call: Call) -> Node:
    x, y = as_node(x), as_node(y)
    function, pole = ("log", 0) if call.op.name == "xlogy" else ("log1p", -1)
    return x * real(function, where(x.equals(0) & (y <= pole), pole + 1, y))


@lowers("logaddexp")
def log_add_exp(a: Node, b: Node) -> Node:
    gap = where(a.equals(b) & abs(a).equals(math.inf), 0, a - b)
    return apply("maximum", a, b) + real("log1p", real("exp", -abs(gap)))


@lowers("sinc")
def _sinc(x: Node) -> Node:
    angle = where(x.equals(0), 1, x) * math.pi
    return where(x.equals(0), 1, real("sin", angle) / angle)


@lowers("erfinv")
def _inverse_erf(x: Node) -> Node:
    """Winitzki's approximation, then Newton's steps on erfc. The last step alone carries the gradient."""
    sign = where(x < 0, -1.0, 1.0)
    rest = 1 - x * sign
    log = real("log", detach(rest * (2 - rest)))
    middle = 2 / (math.pi * 0.147) + log / 2
    y = safe_root(abs(real("sqrt", middle * middle - log / 0.147) - middle))
    for _ in range(3):
        y = detach(y)
        y = y + (real("erfc", y) - rest) * real("exp", y * y) * (math.sqrt(math.pi) / 2)
    return sign * where(rest.equals(0), math.inf, y)


@lowers("_to_copy")
def _converted(x: Node, *, call: Call) -> Node:
    if call.results[0].device.type != "cpu":
        raise Unsupported("capture runs on the CPU, so take the device from an input")
    return x


lowers_each(
    {
        "clone alias_copy lift_fresh_copy conj_physical _conj_physical": lambda x: x,
        "copy": lambda x, source, non_blocking=False: source,
        "add": lambda a, b, alpha=1: apply("add", a, scaled(b, alpha)),
        "sub": lambda a, b, alpha=1: apply("subtract", a, scaled(b, alpha)),
        "rsub": lambda a, b, alpha=1: apply("subtract", b, scaled(a, alpha)),
        "mul": lambda a, b: apply("multiply", a, b),
        "neg": lambda x: -x,
        "sgn": lambda x: apply("sign", x),
        "angle": lambda x: where(x < 0, math.pi, 0.0),
        "reciprocal": lambda x: 1 / x,
        "rsqrt": lambda x: 1 / real("sqrt", x),
        "exp2": lambda x: real("pow", 2, x),
        "log2": lambda x: real("log", x) / math.log(2),
        "log10": lambda x: real("log", x) / math.log(10),
        "frac": lambda x: x - real("trunc", x),
        "hypot": lambda a, b: real("sqrt", a * a + b * b),
        "lerp": lambda start, end, weight: start + (end - start) * weight,
        "addcmul": lambda x, a, b, value=1: x + scaled(a * b, value),
        "addcdiv": lambda x, a, b, value=1: x + scaled(a / b, value),
        "clamp_min": lambda x, bound: _clamp(x, min=bound),
        "clamp_max": lambda x, bound: _clamp(x, max=bound),
        "eq": lambda a, b: a.equals(b),
        "ne": lambda a, b: ~a.equals(b),
        "le": lambda a, b: a <= b,
        "gt": lambda a, b: a > b,
        "ge": lambda a, b: a >= b,
        "isnan": is_nan,
        "isinf": lambda x: abs(x).equals(math.inf),
        "signbit": lambda x: (x < 0) | (1 / x < 0),
        "logical_not": lambda x: ~x,
        "logical_and": lambda a, b: a & b,
        "logical_or": lambda a, b: a | b,
        "logical_xor": lambda a, b: ~cast(a, "bool").equals(cast(b, "bool")),
        "__lshift__ bitwise_left_shift": lambda a, b: a * apply("pow", 2, b),
        "__rshift__ bitwise_right_shift": lambda a, b: _floor_divide(a, apply("pow", 2, b)),
        "where": lambda condition, a, b: where(condition, a, b),
        "masked_fill": lambda x, mask, value: where(mask, cast(as_node(value), x.dtype), x),
    }
)

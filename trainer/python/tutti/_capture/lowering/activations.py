"""Activations. Each has PyTorch's gradient at its kinks, and a branch that is not taken never overflows."""

from ..nodes import Node, apply, cast, detach, real, where
from ..shapes import narrow, reduce
from .elementwise import scaled
from .registry import lowers, lowers_each


@lowers("hardtanh")
def _hardtanh(x: Node, lowest: float = -1, highest: float = 1) -> Node:
    return where(x <= lowest, lowest, where(x >= highest, highest, x))


@lowers("elu")
def _elu(x: Node, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Node:
    positive = x > 0
    return where(
        positive, scaled(x, scale), scaled(real("expm1", scaled(where(positive, 0, x), input_scale)), alpha * scale)
    )


@lowers("softplus")
def _softplus(x: Node, beta: float = 1, threshold: float = 20) -> Node:
    steep = scaled(x, beta)
    linear = steep > threshold
    return where(linear, x, scaled(real("log1p", real("exp", where(linear, 0, steep))), 1 / beta))


def log_sigmoid(x: Node) -> Node:
    return apply("minimum", x, 0) - real("log1p", real("exp", -abs(x)))


@lowers("glu")
def _glu(x: Node, axis: int = -1) -> Node:
    half = x.shape[axis] // 2
    return narrow(x, axis, 0, half) * real("sigmoid", narrow(x, axis, half, half))


@lowers("_softmax")
def _softmax(x: Node, axis: int, half_to_float: bool = False, safe: bool = False) -> Node | float:
    return Node("softmax", (cast(x, "float"),), "float", x.shape, axis=axis % x.rank, safe=safe) if x.rank else 1


@lowers("_log_softmax")
def _log_softmax(x: Node, axis: int, half_to_float: bool = False) -> Node:
    shifted = x - reduce("max", detach(x), axis)
    return shifted - real("log", reduce("sum", real("exp", shifted), axis))


lowers_each(
    {
        "relu": lambda x: apply("relu", x),
        "silu": lambda x: real("silu", x),
        "gelu": lambda x, approximate="none": real("tanh_gelu" if approximate == "tanh" else "gelu", x),
        "leaky_relu": lambda x, slope=0.01: where(x > 0, x, x * slope),
        "_prelu_kernel": lambda x, slope: where(x > 0, x, x * slope),
        "threshold": lambda x, threshold, value: where(x <= threshold, value, x),
        "celu": lambda x, alpha=1: _elu(x, alpha, 1, 1 / alpha),
        "hardsigmoid": lambda x: _hardtanh(x + 3, 0, 6) * (1 / 6),
        "hardswish": lambda x: x * _hardtanh(x + 3, 0, 6) * (1 / 6),
        "hardshrink": lambda x, limit=0.5: where(abs(x) <= limit, 0, x),
        "softshrink": lambda x, limit=0.5: where(abs(x) <= limit, 0, x - apply("sign", x) * limit),
        "mish": lambda x: x * real("tanh", _softplus(x)),
        "log_sigmoid_forward": lambda x: (log_sigmoid(x), real("exp", -abs(x))),
        "_safe_softmax": lambda x, axis, dtype=None: _softmax(x, axis, safe=True),
    }
)

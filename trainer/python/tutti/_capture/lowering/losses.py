"""Loss functions."""

import math

from ..nodes import Node, cast, detach, gradient_only, iota, real, where
from ..shapes import along, drop_axes, mean, reduce, replaced, reshape
from .activations import log_sigmoid
from .elementwise import clamp
from .registry import Call, lowers, lowers_each

_NONE, _MEAN = 0, 1


def _reduced(x: Node, reduction: int) -> Node:
    return x if reduction == _NONE else mean(x, keep=False) if reduction == _MEAN else reduce("sum", x, keep=False)


def _weighted(x: Node, weight: Node | None) -> Node:
    return x if weight is None else x * weight


@lowers("nll_loss_forward", "nll_loss2d_forward")
def _nll(x: Node, label: Node, weight: Node | None, reduction: int, ignored: int, *, call: Call) -> tuple[Node, Node]:
    axis = min(1, x.rank - 1)
    classes = x.shape[axis]
    call.tracer.findings.note_range(label, 0, classes, ignored)
    # Comparing in floats, not gathering, lets this fuse with the log-softmax before it.
    label = reshape(cast(label, "float"), replaced(x.shape, axis, 1))
    counted = ~label.equals(ignored)
    chosen = iota(x.shape, axis, "float").equals(label)
    share = cast(counted, "float")
    if weight is not None:
        share = share * reduce("sum", where(chosen, along(weight, axis, x.rank), 0), axis)
    picked = where((label < 0) | (label >= classes), math.nan, reduce("sum", where(chosen, x, 0), axis))
    losses = drop_axes(where(counted, -picked, 0) * share, [axis])
    total = reduce("sum", share, keep=False)
    return reduce("sum", losses, keep=False) / total if reduction == _MEAN else _reduced(losses, reduction), total


@lowers("binary_cross_entropy")
def _binary_cross_entropy(x: Node, target: Node, weight: Node | None = None, reduction: int = _MEAN) -> Node:
    """PyTorch bounds the value and the gradient in different ways."""
    p = detach(x)
    value = (target - 1) * clamp(real("log1p", -p), -100) - target * clamp(real("log", p), -100)
    slope = detach((p - target) / clamp((1 - p) * p, 1e-12))
    return _reduced(_weighted(value + gradient_only(x) * slope if x.trainable else value, weight), reduction)


@lowers("binary_cross_entropy_with_logits")
def _with_logits(
    x: Node, target: Node, weight: Node | None = None, positive: Node | None = None, reduction: int = _MEAN
) -> Node:
    log = _weighted(log_sigmoid(x), None if positive is None else (positive - 1) * target + 1)
    return _reduced(_weighted((1 - target) * x - log, weight), reduction)


@lowers("mse_loss")
def _squared_error(x: Node, target: Node, reduction: int = _MEAN) -> Node:
    error = x - target
    return _reduced(error * error, reduction)


def _huber(error: Node, limit: float) -> Node:
    return where(abs(error) < limit, error * error * 0.5, (abs(error) - 0.5 * limit) * limit)


lowers_each(
    {
        "huber_loss": lambda x, target, reduction=_MEAN, delta=1.0: _reduced(_huber(x - target, delta), reduction),
        "smooth_l1_loss": lambda x, target, reduction=_MEAN, beta=1.0: _reduced(
            _huber(x - target, beta) / beta if beta else abs(x - target), reduction
        ),
    }
)

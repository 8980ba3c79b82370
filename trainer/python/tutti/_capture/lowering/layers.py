"""Products, convolutions, norms and attention, which stay whole."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..nodes import Node, Origin, detach, full, iota, real, unsupported, where
from ..problems import Unsupported
from ..shapes import along, count, drop_axes, matmul, permute, reduce, reshape, select
from .elementwise import safe_root, scaled
from .reductions import norm, variance_and_mean
from .registry import Call, decomposes, lowers, lowers_each

_READ_AFTER_UPDATE = "The running statistics of a batch norm are read after it has updated them in the same step."


@lowers("addmm")
def _add_product(bias: Node, a: Node, b: Node, beta: float = 1, alpha: float = 1) -> Node:
    if beta == alpha == 1 and bias.shape == b.shape[1:] and a.size:
        return matmul(a, b, bias)
    product: Node = scaled(matmul(a, b), alpha)
    return product + scaled(bias, beta) if beta else product


@lowers("bmm")
def _batched_product(a: Node, b: Node) -> Node:
    if b.op == "view" and b.keys["strides"][0] == 0:  # One matrix serves the whole batch.
        rows = reshape(a, (a.shape[0] * a.shape[1], a.shape[2]))
        return reshape(matmul(rows, select(b, 0, 0)), (*a.shape[:2], b.shape[2]))
    return matmul(a, b)


@lowers("baddbmm")
def _add_batched_product(x: Node, a: Node, b: Node, beta: float = 1, alpha: float = 1) -> Node:
    product: Node = scaled(_batched_product(a, b), alpha)
    return product + scaled(x, beta) if beta else product


@lowers("_cdist_forward")
def _distances(a: Node, b: Node, order: float, mode: int | None = None) -> Node:
    rows, columns = reshape(a, (*a.shape[:-1], 1, a.shape[-1])), reshape(b, (*b.shape[:-2], 1, *b.shape[-2:]))
    return norm(rows - columns, order, -1)


@lowers("_euclidean_dist")
def _euclidean_distances(a: Node, b: Node, *, call: Call) -> Node:
    a, b = (reshape(x, (math.prod(x.shape[:-2]), *x.shape[-2:])) for x in (a, b))
    b = permute(b, (0, 2, 1))
    squares = reduce("sum", a * a, 2) + reduce("sum", b * b, 1) - 2 * matmul(a, b, exact=True)
    return reshape(safe_root(real("relu", squares)), call.shape)


def per_axis(values: Sequence[int], axes: int) -> list[int]:
    return list(values) * (axes if len(values) == 1 else 1)


@lowers("convolution", "_convolution")
def _convolution(x: Node, weight: Node, bias: Node | None, *options: Any, call: Call) -> Node:
    stride, padding, dilation, transposed, output_padding, groups = options[:6]
    lists = {"stride": stride, "padding": padding, "dilation": dilation, "output_padding": output_padding}
    keys = {key: per_axis(values, x.rank - 2) for key, values in lists.items()}
    inputs = (x, weight) if bias is None else (x, weight, bias)
    return Node("convolution", inputs, "float", call.shape, groups=groups, transposed=bool(transposed), **keys)


@decomposes("convolution_backward")
def _convolution_backward(gradient: Tensor, x: Tensor, weight: Tensor, bias_shape: Any, *options: Any) -> Tensor:
    """For a loss that holds a derivative with respect to the input."""
    stride, padding, dilation = (per_axis(values, x.dim() - 2) for values in options[:3])
    transposed, _, groups, wanted = options[3:]
    if any(wanted[1:]):
        raise Unsupported("with respect to the weights")
    axes = zip(x.shape[2:], gradient.shape[2:], weight.shape[2:], stride, padding, dilation, strict=True)
    extra = [0 if transposed else n - ((m - 1) * s - 2 * p + d * (k - 1) + 1) for n, m, k, s, p, d in axes]
    return torch.convolution(gradient, weight, None, stride, padding, dilation, not transposed, extra, groups)


@decomposes("_trilinear")
def _triple_product(a: Tensor, b: Tensor, c: Tensor, *options: Any) -> Tensor:
    *missing, summed = options[:4]
    axes = range(a.dim() + len(missing[0]))
    first, second, third, result = ([axis for axis in axes if axis not in left_out] for left_out in (*missing, summed))
    return torch.einsum(a, first, b, second, c, third, result)


def _affine(weight: Node | None, bias: Node | None, length: int) -> tuple[Node, Node]:
    return reshape(weight, [length]) if weight else full(1, [length]), reshape(bias, [length]) if bias else full(
        0, [length]
    )


def _saved_statistics(x: Node, axes: Sequence[int], eps: float, call: Call) -> list[Node]:
    variance, average = variance_and_mean(x, axes, correction=0)
    return [reshape(saved, call.results[1].shape) for saved in (average, 1 / real("sqrt", variance + eps))]


@lowers("native_layer_norm")
def _layer_norm(
    x: Node, shape: Sequence[int], weight: Node | None, bias: Node | None, eps: float, *, call: Call
) -> list[Node]:
    rows = reshape(x, (*x.shape[: -len(shape)], math.prod(shape)))
    y = Node("layer_norm", (rows, *_affine(weight, bias, rows.shape[-1])), "float", rows.shape, eps=eps)
    return [reshape(y, x.shape), *_saved_statistics(rows, [-1], eps, call)]


@lowers("native_group_norm")
def _group_norm(x: Node, weight: Node | None, bias: Node | None, *options: Any, call: Call) -> list[Node]:
    samples, channels, _, groups, eps = options
    y = Node("group_norm", (x, *_affine(weight, bias, channels)), "float", x.shape, groups=groups, eps=eps)
    return [y, *_saved_statistics(reshape(x, (samples, groups, x.size // (samples * groups))), [2], eps, call)]


@lowers("native_batch_norm")
def _batch_norm(
    x: Node, weight: Node | None, bias: Node | None, mean: Node | None, variance: Node | None, *options: Any, call: Call
) -> list[Node | float]:
    training, momentum, eps = options
    weight, bias = _affine(weight, bias, x.shape[1])
    axes = [axis for axis in range(x.rank) if axis != 1]
    if not training:
        assert mean and variance
        scale = weight / real("sqrt", variance + eps)
        return [(x - along(mean, 1, x.rank)) * along(scale, 1, x.rank) + along(bias, 1, x.rank), 0, 0]
    spread, centre = variance_and_mean(x, axes, correction=0)
    inverse = 1 / real("sqrt", spread + eps)
    names = [_plain_statistic(tensor, call) for tensor in call.args[3:5]]
    if all(names):
        y = Node(
            "batch_norm",
            (x, weight, bias),
            "float",
            x.shape,
            eps=eps,
            momentum=momentum,
            mean=names[0],
            variance=names[1],
        )
        call.tracer.findings.batch_norms.append(y)
        updated = [unsupported(_READ_AFTER_UPDATE, (), "float", weight.shape) for _ in names]
        for node in updated:
            node.origin = Origin.BATCH
    else:
        y = (x - along(centre, 1, x.rank)) * along(weight * inverse, 1, x.rank) + along(bias, 1, x.rank)
        unbiased = spread * count(x, axes) / (count(x, axes) - 1)
        pairs = ((mean, centre), (variance, unbiased))
        updated = [detach(old * (1 - momentum) + new * momentum) for old, new in pairs if old]
    for tensor, node in zip(call.args[3:5], updated, strict=False):
        call.tracer.allow_change(tensor)
        call.tracer.memory.bind(tensor, node)
    return [y, centre, inverse]


def is_updated_by_batch_norm(node: Node) -> bool:
    while node.op == "view":
        node = node.inputs[0]
    return node.keys.get("why") == _READ_AFTER_UPDATE


def _plain_statistic(tensor: Tensor | None, call: Call) -> str:
    """The name of the buffer that the tensor is, if nothing but batch norms has changed it."""
    cell = None if tensor is None else call.tracer.memory.cell(tensor)
    if (
        tensor is None
        or cell is None
        or not isinstance(cell.content, Node)
        or cell.content.shape != tuple(tensor.shape)
    ):
        return ""
    return cell.state if not cell.written or is_updated_by_batch_norm(cell.content) else ""


def attention(q: Node, k: Node, v: Node, mask: Node | None, causal: bool, scale: float | None) -> Node:
    if mask is not None:
        mask = where(mask, 0.0, -math.inf) if mask.dtype == "bool" else mask
        mask = reshape(mask, [1] * (4 - mask.rank) + list(mask.shape))
    if causal and q.shape[2] != k.shape[2]:
        steps = (1, 1, q.shape[2], k.shape[2])
        mask, causal = where(iota(steps, 3) <= iota(steps, 2), 0.0 if mask is None else mask, -math.inf), False
    scale = 1 / math.sqrt(q.shape[3]) if scale is None else scale
    return Node(
        "attention", (q, k, v) if mask is None else (q, k, v, mask), "float", q.shape, scale=scale, causal=causal
    )


@lowers("_scaled_dot_product_flash_attention_for_cpu")
def _flash_attention(
    q: Node,
    k: Node,
    v: Node,
    dropout: float = 0,
    causal: bool = False,
    attn_mask: Any = None,
    scale: Any = None,
    *,
    call: Call,
) -> tuple[Node, Node]:
    why = (
        "A derivative of fused attention is part of the loss. Choose SDPBackend.MATH with "
        "torch.nn.attention.sdpa_kernel."
    )
    return attention(q, k, v, attn_mask, causal, scale), unsupported(why, (q, k), "float", call.results[1].shape)


@lowers("_weight_norm_interface")
def _weight_norm(direction: Node, length: Node, axis: int = 0, *, call: Call) -> tuple[Node, Node]:
    others = [other for other in range(direction.rank) if other != axis]
    norms = norm(direction, 2, others, True) if others else abs(direction)
    return direction * (length / norms), reshape(norms, call.results[1].shape)


lowers_each(
    {
        "mm": lambda a, b: matmul(a, b),
        "mv": lambda a, b: drop_axes(matmul(a, along(b, 0, 2)), [1]),
        "dot vdot": lambda a, b: reduce("sum", a * b, keep=False),
    }
)

"""Lets `x[mask]` keep a fixed shape, as long as the code never asks how many rows it has.

All rows stay, and sums leave out those that are not chosen. These hold harmless values, so that they give no NaN to a
gradient.
"""

import inspect
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from .operators import map_tensors, tensors_in
from .pairs import parts
from .tracer import SHAPED_BY_VALUES, Tracer

_ELEMENTWISE = """abs add sub mul div truediv true_divide pow neg square sqrt rsqrt exp expm1 log log1p log2 log10 sin
cos tanh sigmoid relu gelu silu elu leaky_relu softplus logsigmoid log_sigmoid clamp clip clamp_min clamp_max maximum
minimum where reciprocal sign float double long int bool to type_as detach clone contiguous eq ne lt le gt ge and or
invert isnan isfinite nan_to_num lgamma erf xlogy zeros_like ones_like full_like"""
_ALONG_AN_AXIS = "sum mean amax amin argmax argmin logsumexp softmax log_softmax"
_ON_THE_LAST_AXIS = "linear layer_norm"
_LOSSES = "mse_loss l1_loss smooth_l1_loss huber_loss binary_cross_entropy binary_cross_entropy_with_logits"
_PROPERTIES = "dim ndim dtype device requires_grad is_floating_point is_complex"


class Selection(Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    rows: Tensor
    mask: Tensor  # one value a row


def name_of(func: Any) -> str:
    name = getattr(func, "__name__", "")
    return str(func.__self__.__name__ if name in ("__get__", "__set__") else name)


def arguments_of(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    bound = inspect.signature(func).bind(*args, **kwargs)
    bound.apply_defaults()
    return bound.arguments


def _masked(rows: Tensor, mask: Tensor, filler: Any) -> Tensor:
    return torch.where(mask.view(-1, *[1] * (rows.dim() - 1)), rows, rows.new_full((), filler))


def _rows(value: Any) -> Any:
    return value.rows if isinstance(value, Selection) else value


def selections_in(value: Any) -> Iterator[Selection]:
    return (tensor for tensor in tensors_in(value) if isinstance(tensor, Selection))


class Selector:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer

    def applies(self, x: Any, index: Any) -> bool:
        if not isinstance(index, Tensor) or index.dtype != torch.bool or not index.dim():
            return False
        return x.shape[: index.dim()] == index.shape and self._tracer.varies(index)

    def select(self, x: Tensor, mask: Tensor) -> Selection:
        return self._selection(x.flatten(0, mask.dim() - 1), mask.flatten().clone())

    def _selection(self, rows: Tensor, mask: Tensor) -> Selection:
        with self._tracer.paused():  # Code that gets past the function mode finds nothing that it can use.
            selection: Selection = torch.zeros(1).as_subclass(Selection)
            self._tracer.memory.forbid(selection, SHAPED_BY_VALUES.format("x[mask]"))
        selection.rows, selection.mask = _masked(rows, mask, rows.is_floating_point()), mask
        return selection

    def _same(self, a: Tensor, b: Tensor) -> bool:
        with self._tracer.paused():
            sources = [parts(self._tracer.memory.read(mask))[0] for mask in (a, b)]
            for i, node in enumerate(sources):
                while node.op == "view" and node.size == node.inputs[0].size:
                    sources[i] = node = node.inputs[0]
            return sources[0].signature == sources[1].signature and torch.equal(a.flatten(), b.flatten())

    def call(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        first, *others = selections_in((args, kwargs))
        if all(self._same(first.mask, other.mask) for other in others):
            result = self._with_all_rows(func, args, kwargs, first.mask)
            if result is not NotImplemented:
                return result

        def plain(value: Any) -> Any:
            return value.rows[value.mask] if isinstance(value, Selection) else value

        return func(
            *(plain(x) if isinstance(x, Tensor) else _mapped(x, plain) for x in args), **map_tensors(kwargs, plain)
        )

    def _with_all_rows(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], mask: Tensor) -> Any:
        name, given = name_of(func), [_rows(x) for x in args]
        named = {key: _rows(x) for key, x in kwargs.items()}
        bare = name.strip("_")
        if name in _PROPERTIES.split():
            return func(*given, **named)
        if name == "__setitem__":
            return self._assign(*args)
        if name in ("cross_entropy", "nll_loss", *_LOSSES.split()):
            return self._loss(func, args, kwargs, mask)
        if args and isinstance(args[0], Selection) and len(list(selections_in((args, kwargs)))) == 1:
            rows = args[0].rows
            if name in _ALONG_AN_AXIS.split():
                return self._along_axes(func, given, named, mask)
            keeps_rows = name == "__getitem__" and isinstance(args[1], tuple) and _is_basic(args[1])
            if keeps_rows or (name in _ON_THE_LAST_AXIS.split() and rows.dim() > 1):
                return self._selection(func(*given, **named), mask)
        elementwise = _ELEMENTWISE.split()
        prefixed = name.startswith("__") and bare[0] in "ri" and bare[1:] in elementwise
        if not (bare in elementwise or prefixed) or not _broadcasts((args, kwargs)):
            return NotImplemented
        if (prefixed and bare[0] == "i") or name == f"{bare}_" or named.get("inplace"):
            if not isinstance(args[0], Selection):
                return NotImplemented
            args[0].rows = self._selection(func(given[0].clone(), *given[1:], **named), mask).rows
            return args[0]
        return self._selection(func(*given, **named), mask)

    def _assign(self, x: Any, index: Any, values: Any) -> Any:
        if isinstance(x, Selection) or not self.applies(x, index) or not isinstance(values, Selection):
            return NotImplemented
        if not self._same(index, values.mask) or values.rows.shape[1:] != x.shape[index.dim() :]:
            return NotImplemented
        chosen = index.reshape(*index.shape, *[1] * (x.dim() - index.dim()))
        x.copy_(torch.where(chosen, values.rows.reshape(x.shape), x))
        return None

    def _along_axes(self, func: Any, args: list[Any], kwargs: dict[str, Any], mask: Tensor) -> Any:
        rows, axes = args[0], args[1] if len(args) > 1 else kwargs.get("dim")
        if axes is not None and all(axis % rows.dim() for axis in ([axes] if isinstance(axes, int) else axes or [0])):
            return self._selection(func(*args, **kwargs), mask)
        if name_of(func) not in ("sum", "mean"):
            return NotImplemented
        self._tracer.findings.averages_a_selection |= name_of(func) == "mean"
        result = func(_masked(rows, mask, 0), *args[1:], **kwargs)
        return result if name_of(func) == "sum" else result * len(mask) / mask.sum()

    def _loss(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], mask: Tensor) -> Any:
        given = arguments_of(func, args, kwargs)
        x, target, reduction = given["input"], given["target"], given["reduction"]
        if not isinstance(x, Selection) or not isinstance(target, Selection):
            return NotImplemented
        if given["size_average"] is not None or given["reduce"] is not None:
            return NotImplemented
        options = {key: _rows(value) for key, value in given.items()}
        if "ignore_index" in given and not target.rows.is_floating_point():
            self._tracer.findings.averages_a_selection |= reduction == "mean"
            result = func(**options | {"target": _masked(target.rows, mask, given["ignore_index"])})
            return self._selection(result, mask) if reduction == "none" else result
        losses = func(**options | {"reduction": "none"})
        if reduction == "none":
            return self._selection(losses, mask)
        return self._along_axes(getattr(torch, reduction), [losses], {}, mask)


def _mapped(value: Any, function: Any) -> Any:
    return type(value)(map_tensors(value, function)) if any(True for _ in selections_in(value)) else value


def _is_basic(index: tuple[Any, ...]) -> bool:
    """Whether an index takes all rows, and plain parts of each."""
    return all(item is None or isinstance(item, int | slice) for item in index) and index[:1] == (slice(None),)


def _broadcasts(operands: Any) -> bool:
    """Whether only selections reach the axis of the rows."""
    ranks = {selection.rows.dim() for selection in selections_in(operands)}
    plain = [tensor for tensor in tensors_in(operands) if not isinstance(tensor, Selection)]
    return len(ranks) == 1 and all(x.dim() < min(ranks) or (x.dim() in ranks and len(x) == 1) for x in plain)

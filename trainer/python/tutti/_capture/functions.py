"""Watches calls of PyTorch's Python functions: for what ATen's ops do not show, or show only in pieces."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .lowering.layers import attention
from .nodes import cast, iota
from .operators import tensors_in
from .pairs import parts
from .recurrent import trace_layers, unrolled
from .selections import Selector, arguments_of, name_of, selections_in
from .shapes import reshape
from .tracer import Tracer

_EXPORTS = {"tolist", "numpy", "__array__", "__dlpack__"}
_FROM_LISTS = {"tensor", "as_tensor", "asarray", "new_tensor"}
_PRODUCTS = (torch.sparse.mm, torch.spmm, torch.mm, torch.matmul, Tensor.mm, Tensor.matmul, Tensor.__matmul__)
_REFUSED = {
    "register_hook": "A gradient hook would be ignored. Remove it.",
    "backward": (
        "backward() is called within the loss. Return the loss, or use torch.autograd.grad(..., create_graph=True)."
    ),
    "_pack_padded_sequence": (
        "Packed sequences have shapes that depend on the data. Run the layer on the padded batch, and gather each "
        "sequence's last step."
    ),
}


class FunctionWatcher(TorchFunctionMode):
    def __init__(self, tracer: Tracer) -> None:
        super().__init__()
        self._tracer, self._selector = tracer, Selector(tracer)
        self._takes_derivatives = self._has_selections = False
        self._rewrites: dict[Any, Callable[..., Any]] = {
            F.linear: self._linear,
            F.pad: self._pad,
            F.instance_norm: self._instance_norm,
            F.scaled_dot_product_attention: self._attention,
            F.one_hot: self._one_hot,
            F.embedding_bag: self._embedding_bag,
            Tensor.__getitem__: self._index,
            torch.masked_select: self._masked_select,
            Tensor.masked_select: self._masked_select,
            **dict.fromkeys(_PRODUCTS, self._sparse_product),
            torch.lstm: lambda *args: self._recurrent(torch.lstm, *args),
            torch.gru: lambda *args: self._recurrent(torch.gru, *args),
        }

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs, tracer = kwargs or {}, self._tracer
        if not tracer.is_watching:
            return func(*args, **kwargs)
        if self._has_selections and any(True for _ in selections_in((args, kwargs))):
            return self._selector.call(func, args, kwargs)
        name = name_of(func)
        if name in _EXPORTS or name in ("__repr__", "__format__"):
            if name in _EXPORTS:
                tracer.note_escape(args[0])
            with tracer.paused():
                return func(*args, **kwargs)
        if name in _FROM_LISTS:
            tracer.note_escape([x for x in (*args, *kwargs.values()) if isinstance(x, list | tuple)])
        elif name in _REFUSED:
            tracer.report(_REFUSED[name])
        elif name == "requires_grad_" or (name == "requires_grad" and len(args) > 1):
            self._takes_derivatives = True
        elif func is torch.autograd.grad:
            tracer.findings.variables |= {id(x) for x in tensors_in(args[1]) if not isinstance(x, nn.Parameter)}
        elif torch.is_autocast_enabled("cpu") and func in (*_PRODUCTS, F.linear, F.conv1d, F.conv2d, F.conv3d):
            tracer.report("The code turns on autocast. Take that out, and set `precision` in the run file.")
        rewrite = self._rewrites.get(func)
        result = NotImplemented if rewrite is None else rewrite(*args, **kwargs)
        return func(*args, **kwargs) if result is NotImplemented else result

    def _linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        """PyTorch adds the bias within the product only for a contiguous input. To Tutti, the copy is no work."""
        return F.linear(input.contiguous(), weight, bias)

    def _pad(self, input: Tensor, pad: Any, mode: str = "constant", value: float | None = None) -> Any:
        """PyTorch wraps around by writing into an empty tensor several times."""
        if mode != "circular" or min(pad) < 0 or not any(pad):
            return NotImplemented
        x = input
        for axis, before, after in zip(range(-1, -x.dim(), -1), pad[::2], pad[1::2], strict=False):
            if before or after:
                x = torch.cat([x.narrow(axis, x.shape[axis] - before, before), x, x.narrow(axis, 0, after)], axis)
        return x

    def _instance_norm(self, *args: Any, **kwargs: Any) -> Any:
        given = arguments_of(F.instance_norm, args, kwargs)
        if given["running_mean"] is not None or not given["use_input_stats"]:
            return NotImplemented
        return F.group_norm(given["input"], given["input"].shape[1], given["weight"], given["bias"], given["eps"])

    def _attention(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0,
        is_causal: bool = False,
        **options: Any,
    ) -> Tensor:
        """PyTorch takes it apart if the bias is trained, for one."""
        result = F.scaled_dot_product_attention(query, key, value, attn_mask, dropout_p, is_causal, **options)
        whole = query.dim() == 4 and key.shape == value.shape and result.shape == query.shape and len(key) == len(query)
        if whole and not dropout_p and key.dim() == 4:
            with self._tracer.paused():
                q, k, v, *mask = (
                    parts(self._tracer.operand(x))[0] for x in (query, key, value, attn_mask) if x is not None
                )
                node = attention(q, k, v, mask[0] if mask else None, bool(is_causal), options.get("scale"))
                self._tracer.memory.bind(result, node)
        return result

    def _one_hot(self, input: Tensor, num_classes: int = -1) -> Any:
        """PyTorch reads the labels to check their range."""
        if num_classes < 0:
            self._tracer.note_escape(input, "one_hot counts the classes in the data. Give it num_classes.")
        with self._tracer.paused():
            result, labels = F.one_hot(input, num_classes), parts(self._tracer.operand(input))[0]
            self._tracer.findings.note_range(labels, 0, result.shape[-1])
            column = cast(reshape(labels, (*labels.shape, 1)), "float")
            self._tracer.memory.bind(result, cast(iota(result.shape, -1, "float").equals(column), "int"))
        return result

    def _embedding_bag(self, *args: Any, **kwargs: Any) -> Any:
        given = arguments_of(F.embedding_bag, args, kwargs)
        ids, table, padding, weights = (given[key] for key in ("input", "weight", "padding_idx", "per_sample_weights"))
        if ids.dim() != 2:
            return NotImplemented
        rows = F.embedding(
            ids, table, padding, *(given[key] for key in ("max_norm", "norm_type", "scale_grad_by_freq", "sparse"))
        )
        rows = rows if weights is None else rows * weights[..., None]
        if padding is None:
            return rows.max(1).values if given["mode"] == "max" else getattr(rows, given["mode"])(1)
        counted = (ids != padding % len(table))[..., None]
        if given["mode"] == "max":
            return torch.where(counted.any(1), rows.masked_fill(~counted, -torch.inf).max(1).values, 0)
        total = torch.where(counted, rows, 0).sum(1)
        return total / counted.sum(1).clamp(min=1) if given["mode"] == "mean" else total

    def _index(self, x: Tensor, index: Any) -> Any:
        if isinstance(index, Tensor) and not index.dim() and index.dtype == torch.int64 and self._tracer.varies(index):
            return x[index[None]][0]  # PyTorch would read the index.
        mask, *rest = index if isinstance(index, tuple) and index else (index,)
        if not self._selector.applies(x, mask) or not all(isinstance(item, int | slice) for item in rest):
            return NotImplemented
        self._has_selections = True
        return self._selector.select(x[(*[slice(None)] * mask.dim(), *rest)], mask)

    def _sparse_product(self, *args: Any, **kwargs: Any) -> Any:
        """A constant sparse matrix is a list of edges."""
        if len(args) != 2 or kwargs or not all(isinstance(x, Tensor) and x.dim() == 2 for x in args):
            return NotImplemented
        matrix, x = args
        if matrix.layout == torch.strided or matrix.requires_grad or x.layout != torch.strided:
            return NotImplemented
        with self._tracer.paused():
            entries = matrix.to_sparse_coo().coalesce()
            (rows, columns), values = entries.indices().clone(), entries.values().clone()
        return x.new_zeros(len(matrix), x.shape[1]).index_add(0, rows, values[:, None] * x.index_select(0, columns))

    def _masked_select(self, input: Tensor, mask: Tensor) -> Any:
        return self._index(*torch.broadcast_tensors(input, mask))

    def _recurrent(self, func: Any, *args: Any) -> Any:
        is_packed = isinstance(args[3], list | tuple)
        return (
            unrolled(func, *args) if is_packed or self._takes_derivatives else trace_layers(self._tracer, func, *args)
        )

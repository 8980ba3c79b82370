"""Reading and writing at indices."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..nodes import (
    Node,
    Operand,
    Origin,
    apply,
    as_node,
    broadcast_shape,
    cast,
    detach,
    full,
    gradient_only,
    iota,
    where,
)
from ..problems import Unsupported
from ..shapes import along, concat, expand, gather, pad, permute, replaced, reshape, row_major, scatter, view
from .elementwise import clamp, scaled
from .registry import Call, decomposes, lowers


def _corner(x: Node, shape: Sequence[int]) -> Node:
    return view(x, shape, row_major(x.shape))


def _wrapped(index: Node, length: int) -> Node:
    return where(index < 0, index + length, index)


@lowers("gather")
def _gather(x: Node, axis: int, index: Node, sparse_grad: bool = False, *, call: Call) -> Node:
    call.tracer.findings.note_range(index, 0, x.shape[axis])
    return gather(_corner(x, replaced(index.shape, axis, x.shape[axis])), index, axis)


@lowers("index_select")
def _index_select(x: Node, axis: int, index: Node, *, call: Call) -> Node:
    call.tracer.findings.note_range(index, 0, x.shape[axis])
    return gather(x, along(index, axis, x.rank), axis)


@lowers("embedding")
def _embedding(
    table: Node, ids: Node, padding: int = -1, by_count: bool = False, sparse: bool = False, *, call: Call
) -> Node:
    if by_count:
        raise Unsupported("with scale_grad_by_freq")
    call.tracer.findings.note_range(ids, 0, table.shape[0])
    cell = call.tracer.memory.cell(call.args[0])
    if sparse and cell and isinstance(whole := cell.content, Node) and whole.op == "state" and whole.trainable:
        plain = whole.shape == table.shape and call.args[0].is_contiguous()
        if plain and cell.state not in call.tracer.findings.dense_tables:
            rows = Node("lookup", (whole, ids), "float", call.shape, padding=padding)
            return rows if table.trainable else detach(rows)
    column = along(ids, 0, 2)
    rows = gather(table, column, 0)
    if padding >= 0 and rows.trainable:
        rows = where(cast(column, "float").equals(padding), detach(rows), rows)
    return reshape(rows, call.shape)


def _assigned(x: Node, index: Node, values: Node, axis: int) -> Node:
    """x with the values at the index. Of several for one place, the last stays."""
    winner = scatter(expand(iota(index.shape, axis, "float"), index.shape), index, axis, x.shape[axis], "max")
    if values.op == "full":
        return where(winner >= 0, full(values.keys["value"], (), x.dtype), x)
    return where(winner >= 0, gather(cast(values, x.dtype), clamp(winner, 0), axis), x)


def _combined(x: Node, index: Node, values: Node, axis: int, how: str, include_self: bool) -> Node:
    def total(terms: Node) -> Node:
        return scatter(terms, index, axis, x.shape[axis])

    arrivals = total(full(1, index.shape))
    if how in ("sum", "add", "mean"):
        sums = (x if include_self else where(arrivals > 0, 0, x)) + total(values)
        if how != "mean":
            return sums
        means = sums / (arrivals + 1 if include_self else clamp(arrivals, 1))
        return means if x.dtype == "float" else apply("floor", means)
    if how not in ("amax", "amin"):
        raise Unsupported(f"with reduce='{how}'")
    best = scatter(detach(values), index, axis, x.shape[axis], how[1:])
    best = apply(f"{how[1:]}imum", best, detach(x)) if include_self else where(arrivals > 0, best, detach(x))
    if not values.trainable and not x.trainable:
        return best
    # Equal extremes share the gradient. PyTorch counts x among them even where it is left out.
    wins, keeps = values.equals(gather(best, index, axis)), x.equals(best)
    own = where(keeps if include_self else arrivals.equals(0), gradient_only(x), 0)
    return best + (total(where(wins, gradient_only(values), 0)) + own) / clamp(total(cast(wins, "float")) + keeps, 1)


@lowers("scatter", "scatter_add", "scatter_reduce")
def _scatter(
    x: Node, axis: int, index: Node, values: Operand, reduce: str = "", include_self: bool = True, *, call: Call
) -> Node:
    if not index.size:
        return x
    call.tracer.findings.note_range(index, 0, x.shape[axis])
    values = _corner(as_node(values), index.shape)
    how = "sum" if call.op.name == "scatter_add" else reduce
    part = _corner(x, replaced(index.shape, axis, x.shape[axis]))
    part = _combined(part, index, values, axis, how, include_self) if how else _assigned(part, index, values, axis)
    if part.shape == x.shape:
        return part
    margins = [0] * x.rank, [whole - some for whole, some in zip(x.shape, part.shape, strict=True)]
    return where(pad(full(1, part.shape), *margins) > 0, pad(part, *margins), x)


@lowers("index_add", "index_reduce", "index_copy", "index_fill")
def _at_index(
    x: Node,
    axis: int,
    index: Node,
    values: Operand,
    how: str = "",
    include_self: bool = True,
    alpha: float = 1,
    *,
    call: Call,
) -> Node:
    if not index.size:
        return x
    if call.op.name == "index_fill":
        index = _wrapped(index, x.shape[axis])
    call.tracer.findings.note_range(index, 0, x.shape[axis])
    index, values = along(index, axis, x.rank), expand(as_node(values), replaced(x.shape, axis, index.size))
    if call.op.name == "index_add":
        return _combined(x, index, scaled(values, alpha), axis, "sum", True)
    return _combined(x, index, values, axis, how, include_self) if how else _assigned(x, index, values, axis)


@lowers("nonzero")
def _nonzero(x: Node, *, call: Call) -> Node:
    """For a mask that depends on nothing but the batch size, such as one of all pairs of different samples."""
    if x.origin != Origin.NOTHING or not x.rank:
        raise Unsupported
    order = Node(
        "argsort", (reshape(cast(cast(x, "bool"), "float"), [x.size]),), "int", [x.size], axis=0, descending=True
    )
    places = _corner(reshape(order, (x.size, 1)), (call.shape[0], 1))
    axes = zip(row_major(x.shape), x.shape, strict=True)
    return concat([apply("fmod", apply("divide", places, stride), length) for stride, length in axes], 1)


@lowers("bincount")
def _bin_count(index: Node, weights: Node | None = None, minlength: int = 0, *, call: Call) -> Node:
    """Where minlength covers the example, it is taken as the number of bins."""
    if call.shape != (minlength,):
        raise Unsupported
    call.tracer.findings.note_range(index, 0, minlength)
    return scatter(full(1, index.shape) if weights is None else weights, index, 0, minlength)


class _Indexed:
    """Advanced indexing as one index into one axis, which joins all the indexed ones."""

    def __init__(self, x: Node, indices: Sequence[Node | None], call: Call) -> None:
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        axes, others = list(given), [axis for axis in range(x.rank) if axis not in given]
        self.axis = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
        self._order = [*others[: self.axis], *axes, *others[self.axis :]]
        self._permuted = permute(x, self._order)
        before, after = self._permuted.shape[: self.axis], self._permuted.shape[self.axis + len(axes) :]
        self.x = reshape(self._permuted, [*before, math.prod(x.shape[axis] for axis in axes), *after])
        self.shape = [*before, *broadcast_shape(index.shape for index in given.values()), *after]
        joined: Node | None = None
        for axis, index in given.items():
            length = x.shape[axis]
            call.tracer.findings.note_range(index, -length, length)
            is_safe = index.origin == Origin.NOTHING and bool((call.args[1][axis] >= 0).all())
            index = index if is_safe else _wrapped(index, length)
            place = index if joined is None else joined * length + index
            # An index out of range must not land in the next row.
            joined = place if is_safe or joined is None else where((index < 0) | (index >= length), -1, place)
        assert joined is not None
        self.index = along(joined, self.axis, self.x.rank)

    def restored(self, x: Node) -> Node:
        return permute(reshape(x, self._permuted.shape), [self._order.index(axis) for axis in range(len(self._order))])


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


@lowers("index", "_unsafe_index")
def _index(x: Node, indices: Sequence[Node | None], *, call: Call) -> Any:
    if any(map(_is_mask, call.args[1])):
        return NotImplemented
    indexed = _Indexed(x, indices, call)
    return reshape(gather(indexed.x, indexed.index, indexed.axis), indexed.shape)


@lowers("index_put", "_index_put_impl", "_unsafe_index_put")
def _index_put(
    x: Node, indices: Sequence[Any], values: Node, add: bool = False, unsafe: bool = False, *, call: Call
) -> Any:
    if any(map(_is_mask, call.args[1])):
        (axis, mask), *more = [(axis, index) for axis, index in enumerate(indices) if index is not None]
        after = x.rank - axis - mask.rank
        if more or (values.rank > after and math.prod(values.shape[: values.rank - after]) > 1):
            return NotImplemented
        values = reshape(values, values.shape[max(values.rank - after, 0) :])
        return where(cast(reshape(mask, [*mask.shape, *[1] * after]), "bool"), x + values if add else values, x)
    indexed = _Indexed(x, indices, call)
    if not indexed.index.size:
        return x
    values = reshape(expand(values, indexed.shape), replaced(indexed.x.shape, indexed.axis, indexed.index.size))
    if add:
        return indexed.restored(_combined(indexed.x, indexed.index, values, indexed.axis, "sum", True))
    return indexed.restored(_assigned(indexed.x, indexed.index, values, indexed.axis))


def _without_masks(indices: Sequence[Tensor | None]) -> list[Tensor | None]:
    """Works for constant masks only."""
    return [part for i in indices for part in (i.nonzero().unbind(1) if i is not None and _is_mask(i) else [i])]


@decomposes("index")
def _index_by_mask(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    return torch.ops.aten.index(x, _without_masks(indices))


@decomposes("index_put", "_index_put_impl")
def _put_by_mask(x: Tensor, indices: Sequence[Tensor | None], values: Tensor, add: bool = False, *rest: Any) -> Tensor:
    return torch.ops.aten.index_put(x, _without_masks(indices), values, add)


@decomposes("masked_select")
def _masked_select(x: Tensor, mask: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    return _index_by_mask(x, [mask])


@decomposes("masked_scatter")
def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    mask = mask.expand(x.shape)
    places = (mask.flatten().cumsum(0) - 1).clamp(min=0)
    return torch.where(mask, source.flatten().index_select(0, places).view(x.shape), x) if source.numel() else x.clone()


@decomposes("max_unpool2d", "max_unpool3d")
def _unpool(x: Tensor, indices: Tensor, size: Sequence[int], *rest: Any) -> Tensor:
    lead = x.shape[: -len(size)]
    flat = x.new_zeros(*lead, math.prod(size)).scatter(-1, indices.flatten(len(lead)), x.flatten(len(lead)))
    return flat.view(*lead, *size)

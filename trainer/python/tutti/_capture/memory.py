"""Which node each of PyTorch's storages holds.

Following storages, not tensors, makes every view and every change in place come out right with no rule of its own.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from .nodes import Node, Origin, constant, detach, dtype_of, full, gradient_only, unsupported
from .pairs import Pair, Value, as_pair, each, interleaved, parts, separated
from .shapes import overwrite, permute, row_major, view

_LARGEST_WHOLE_STORAGE = 1 << 22  # bytes; of a larger one, only the part in use becomes a constant
_CARRIED = (
    "A tensor that an earlier call computed is used again. Tutti keeps nothing between steps but parameters and "
    "buffers: compute it in each call, or keep it in a registered buffer."
)


@dataclass
class Cell:
    storage: StorageWeakRef  # keeps another storage from taking this one's key
    content: Value  # in the order of memory
    dtype: Any
    call: int  # the call that made it, or 0 if it came from outside
    state: str = ""  # the parameter or buffer that it is
    written: bool = False
    forbidden: str = ""


def storage_key(tensor: Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def _real_dtype(tensor: Tensor) -> Any:
    return tensor.dtype.to_real() if tensor.is_complex() else tensor.dtype


def _length_of_storage(tensor: Tensor) -> int:
    return int(tensor.untyped_storage().nbytes() // tensor.element_size())


def _memory_order(tensor: Tensor) -> list[int] | None:
    """The axes from outermost to innermost, if the tensor covers its storage exactly."""
    shape, strides = tensor.shape, tensor.stride()
    if tensor.numel() != _length_of_storage(tensor):
        return None
    by_stride = iter(sorted((axis for axis, length in enumerate(shape) if length > 1), key=lambda axis: -strides[axis]))
    order = [next(by_stride) if length > 1 else axis for axis, length in enumerate(shape)]
    dense = row_major([shape[axis] for axis in order])
    return order if all(shape[axis] == 1 or strides[axis] == dense[i] for i, axis in enumerate(order)) else None


def _signed(value: Value, tensor: Tensor) -> Value:
    """Applies the conjugation or negation that PyTorch keeps as a flag on the tensor."""
    if isinstance(value, Pair) and tensor.is_conj():
        value = value.conjugate()
    return each(value, Node.__neg__) if tensor.is_neg() else value


def _constant(tensor: Tensor) -> Value:
    return Pair(*map(constant, torch.view_as_real(tensor).unbind(-1))) if tensor.is_complex() else constant(tensor)


def _as_stored(tensor: Tensor, shape: Any, strides: Any, offset: int) -> Tensor:
    return torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage(), offset, shape, strides)


class Memory:
    def __init__(self) -> None:
        self._cells: dict[int, Cell] = {}
        self._call = 0
        self._first_call_with_fixed_weights: int | None = None

    def begin_call(self, training: bool) -> None:
        self._cells = {key: cell for key, cell in self._cells.items() if not cell.storage.expired()}
        self._call += 1
        self._first_call_with_fixed_weights = None if training else self._first_call_with_fixed_weights or self._call

    def cell(self, tensor: Tensor) -> Cell | None:
        return self._cells.get(storage_key(tensor))

    def varies(self, tensor: Tensor) -> bool:
        """Whether it depends on the data, the weights or a random draw."""
        cell = self.cell(tensor) if tensor.layout == torch.strided else None
        return cell is not None and any(part.origin >= Origin.WEIGHTS for part in parts(cell.content))

    def is_outside(self, tensor: Tensor) -> bool:
        """Whether it is left from before this call, and is no parameter or buffer."""
        cell = self.cell(tensor)
        return cell is None or cell.call != self._call

    def place(self, tensor: Tensor, content: Value, state: str = "") -> Cell:
        """Gives the tensor's whole storage this content."""
        cell = Cell(StorageWeakRef(tensor.untyped_storage()), content, _real_dtype(tensor), self._call, state)
        self._cells[storage_key(tensor)] = cell
        return cell

    def forbid(self, tensor: Tensor, why: str) -> None:
        """Makes whatever is read from the tensor's storage an error, if it is needed."""
        stand_in = full(0, [2])
        stand_in.origin = Origin.BATCH
        self.place(tensor, stand_in).forbidden = why

    def adopt(self, tensor: Tensor) -> Cell:
        """Takes what the storage holds now as a constant."""
        order = _memory_order(tensor)
        shape = [_length_of_storage(tensor)] if order is None else [tensor.shape[axis] for axis in order]
        return self.place(tensor, _constant(_as_stored(tensor, shape, row_major(shape), 0)))

    def read(self, tensor: Tensor) -> Value:
        shape, strides, offset = tuple(tensor.shape), tensor.stride(), tensor.storage_offset()
        if not tensor.numel() or tensor._is_zerotensor():
            zeros = full(0, shape, dtype_of(tensor))
            return as_pair(zeros) if tensor.is_complex() else zeros
        cell = self.cell(tensor)
        if cell is None:
            if tensor.untyped_storage().nbytes() > _LARGEST_WHOLE_STORAGE and _memory_order(tensor) is None:
                return _signed(_constant(_as_stored(tensor, shape, strides, offset)), tensor)
            cell = self.adopt(tensor)
            cell.call = 0
        why = cell.forbidden or self._why_unreadable(cell, tensor)
        if why:
            stand_in = unsupported(why, (), dtype_of(tensor), shape)
            stand_in.origin = max(part.origin for part in parts(cell.content))
            return Pair(stand_in, stand_in) if tensor.is_complex() else stand_in
        content = separated(cell.content) if tensor.is_complex() else interleaved(cell.content)
        return _signed(each(content, lambda part: view(part, shape, strides, offset)), tensor)

    def _why_unreadable(self, cell: Cell, tensor: Tensor) -> str:
        if cell.dtype != _real_dtype(tensor):
            return f"The bits of a {cell.dtype} tensor are read as {tensor.dtype}, which Tutti cannot do."
        if cell.call == self._call:
            return ""
        # Evaluation may keep what it derives from the weights, since they do not change under it.
        since = self._first_call_with_fixed_weights
        kept = Origin.WEIGHTS if since is not None and cell.call >= since else Origin.FIXED_BUFFERS
        return _CARRIED if any(part.origin > kept for part in parts(cell.content)) else ""

    def bind(self, tensor: Tensor, value: Value) -> None:
        """Records the value of an op's new result."""
        if _memory_order(tensor) is None and self.cell(tensor) is None:
            zeros = full(0, [_length_of_storage(tensor)], dtype_of(tensor))
            self.place(tensor, as_pair(zeros) if tensor.is_complex() else zeros)
        self.write(tensor, value)

    def write(self, tensor: Tensor, value: Value, *, cuts_gradient: bool = False, unseen: bool = False) -> None:
        """Changes a tensor in place.

        With `cuts_gradient`, the rest of the storage passes no gradient from now on. If autograd has not seen the
        change, the gradient still goes to the old value.
        """
        cell, order, value = self.cell(tensor), _memory_order(tensor), _signed(value, tensor)
        if unseen and cell is not None and any(part.trainable for part in parts(cell.content)):
            old = _signed(self.read(tensor), tensor)
            value = _joined([new + gradient_only(was) for new, was in zip(parts(value), parts(old), strict=True)])
        if order is not None:
            content = each(value, lambda part: permute(part, order))
        else:
            cell = cell or self.adopt(tensor)
            base = separated(cell.content) if tensor.is_complex() else interleaved(cell.content)
            pieces = zip(parts(each(base, detach) if cuts_gradient else base), parts(value), strict=True)
            content = _joined([overwrite(was, new, tensor.stride(), tensor.storage_offset()) for was, new in pieces])
        if cell is None:
            self.place(tensor, content)
        else:
            cell.content, cell.written = content, True


def _joined(nodes: list[Node]) -> Value:
    return Pair(*nodes) if len(nodes) == 2 else nodes[0]

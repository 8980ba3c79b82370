"""Watches the ATen ops of one call, and builds their nodes.

The user's code always gets PyTorch's own results. Handlers and decompositions only say how to compute the same thing.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from . import lowering
from .guards import only_checked_or_logged
from .memory import Memory, storage_key
from .nodes import Node, Origin, cast, detach, dtype_of, full, unsupported
from .operators import COMPOSITE, DispatchMode, Operator, describe, map_tensors, tensors_in
from .pairs import Pair, Value, as_pair, each, parts
from .problems import CURRENT_PLACE, Place, Problem, Unsupported, place_of_caller
from .pruning import with_needed_modes
from .shapes import expand

_OPEN_END = 1 << 30
READS_VALUES = (
    "Python reads a value that depends on the data, the weights or a random draw (through `if`, `.item()`, "
    "`.tolist()` or `.numpy()`), and a graph cannot follow what it does with it. Keep the value in a tensor, and "
    "choose with torch.where. To log a term of the loss, return a dict of terms."
)
SHAPED_BY_VALUES = (
    "The shape of a tensor depends on the data ({}). Keep the shape fixed and mask the values instead, as in "
    "torch.where(mask, x, 0).sum() / mask.sum()."
)
_CHANGES_OUTSIDE = (
    "A tensor that outlives the call is changed in place, and it is not one of the model's buffers. Register it with "
    "register_buffer, or change a clone."
)
CHANGES_PARAMETER = (
    "A parameter is changed during the call. Only the optimizer may do that: compute a new tensor from it."
)
_FORWARD_MODE = (
    "Forward-mode derivatives (jvp, jacfwd, hessian) are used. Use torch.autograd.grad(..., create_graph=True)."
)
_NOT_DENSE = "A sparse or nested tensor is used. Use a dense one, or index_select and index_add with a list of edges."


class Tracer(DispatchMode):
    def __init__(
        self, memory: Memory, findings: lowering.Findings, parameters: dict[str, Tensor], training: bool
    ) -> None:
        super().__init__()
        self.memory, self.findings = memory, findings
        self.problems: list[Problem] = []
        self.modules = [""]  # the paths of the modules that are running
        self.places_without_gradient: dict[int, Place] = {}  # by autograd's sequence number
        self._parameters, self._training = parameters, training
        self._parameter_ids = {id(parameter) for parameter in parameters.values()}
        self._busy = self._paused = False
        self._decomposing: list[Any] = []
        self._hidden_gradients: list[Tensor] = []  # They pass a gradient, although they do not say so.
        self._changed_outside: list[tuple[Tensor, Tensor]] = []

    @property
    def is_watching(self) -> bool:
        """Whether the running code is the user's, not the tracer's own."""
        return not self._busy and not self._paused

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Lets ops pass unseen, and gives new nodes the caller's place."""
        before, self._paused = self._paused, True
        token = CURRENT_PLACE.set(place_of_caller(self.modules[-1]))
        try:
            yield
        finally:
            self._paused = before
            CURRENT_PLACE.reset(token)

    def report(self, text: str) -> None:
        self.problems.append(Problem(text, place_of_caller(self.modules[-1])))

    def varies(self, tensors: Any) -> bool:
        return any(map(self.memory.varies, tensors_in(tensors)))

    def note_escape(self, tensors: Any, text: str = READS_VALUES) -> None:
        """Python learns something about these tensors' values."""
        if self.varies(tensors):
            if self._decomposing:
                raise Unsupported
            if not only_checked_or_logged():
                self.report(text)

    def operand(self, tensor: Tensor) -> Value:
        value = self.memory.read(tensor)
        if isinstance(value, Pair):
            value = value.each(with_needed_modes)
        return each(value, detach) if self._is_cut_off(tensor) else value

    def undo_outside_changes(self) -> None:
        for tensor, before in reversed(self._changed_outside):
            tensor.data.copy_(before)

    def _is_cut_off(self, tensor: Tensor) -> bool:
        if self._decomposing or not self._training:
            return False
        if not torch.is_grad_enabled():
            return True
        if not tensor.requires_grad:
            return not any(tensor is other for other in self._hidden_gradients)
        base = tensor if tensor._base is None or not tensor._base.requires_grad else tensor._base
        return (tensor.is_leaf and id(tensor) not in self._parameter_ids) or (
            base.is_leaf and id(base) not in self._parameter_ids and not isinstance(base, nn.Parameter)
        )

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        op, kwargs = describe(func), kwargs or {}
        if op.is_composite and not self._paused:
            with self:
                return func._op_dk(COMPOSITE, *args, **kwargs)
        if op.name == "slice" and self.is_watching:
            self._note_slice(*args)
        elif op.name == "split" and self.is_watching:
            self._note_slice(args[0], args[2] if len(args) > 2 else 0, args[1])
        if op.is_view or self._paused:
            return func(*args, **kwargs)
        if self._busy:
            return self._record(op, args, kwargs)
        self._busy, place = True, place_of_caller(self.modules[-1])
        token = CURRENT_PLACE.set(place)
        if torch.autograd.forward_ad._current_level >= 0:
            self.report(_FORWARD_MODE)
        if not torch.is_grad_enabled():
            self.places_without_gradient.setdefault(torch.autograd._get_sequence_nr(), place)
        try:
            return self._record(op, args, kwargs)
        finally:
            self._busy = False
            CURRENT_PLACE.reset(token)

    def _note_slice(
        self, x: Tensor, axis: int = 0, start: int | None = None, end: int | None = None, step: int = 1
    ) -> None:
        if any(x.shape[axis] < abs(bound or 0) < _OPEN_END for bound in (start, end)) and not only_checked_or_logged():
            self.findings.cut_slices.append((x.shape[axis], place_of_caller(self.modules[-1])))

    def _record(self, op: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        tensors = list(tensors_in((args, kwargs)))
        if not all(map(_is_dense, tensors)):
            self.report(_NOT_DENSE)
            return op.func(*args, **kwargs)
        if op.name == "lift_fresh":
            if self.memory.cell(args[0]) is None and args[0].numel():
                self.memory.adopt(args[0])
            return op.func(*args, **kwargs)
        if op.reads_values:
            self.note_escape(tensors)
            return op.func(*args, **kwargs)
        if op.name.endswith("_norm_backward"):
            # Autograd hides that a norm's saved statistics depend on its input, and makes up for it in this op's rule.
            self._hidden_gradients += [tensor for tensor in tensors if not tensor.requires_grad]
        operands = map_tensors((args, kwargs), self.operand)
        if op.written and op.name not in lowering.CHANGE_THEIR_OWN:
            return self._record_change(op, args, kwargs, operands)
        result = op.func(*args, **kwargs)
        results = list(tensors_in(result))
        self.findings.values += sum(tensor.numel() for tensor in results)
        if op.name == "clone" and (args[0].is_conj() or args[0].is_neg()) and not self._is_cut_off(args[0]):
            self._hidden_gradients += results  # PyTorch resolves these flags below autograd.
        if not all(map(_is_dense, results)):
            self.report(_NOT_DENSE)
        elif not {storage_key(tensor) for tensor in results} <= {storage_key(tensor) for tensor in tensors}:
            for tensor, value in zip(results, self._lower(op, args, kwargs, operands, results), strict=True):
                if tensor.numel():
                    self.memory.bind(tensor, _with_value(value, tensor))
        return result

    def _record_change(self, op: Operator, args: tuple[Any, ...], kwargs: dict[str, Any], operands: Any) -> Any:
        targets = op.targets(args, kwargs)
        outs = {name for _, name in op.written if name in kwargs}
        if outs:  # They may yet be resized, so the op runs on copies first.
            shaped = {key: map_tensors(item, torch.clone) if key in outs else item for key, item in kwargs.items()}
            op.func(*args, **shaped)
            plain, operands[1] = ({k: v for k, v in some.items() if k not in outs} for some in (kwargs, operands[1]))
            values = self._lower(op, args, plain, operands, op.targets(args, shaped))
        else:
            values = self._lower(op, args, kwargs, operands, targets)
        for target in targets:
            self.allow_change(target)
        unseen = not self._decomposing and all(map(self._is_cut_off, tensors_in((args, kwargs))))
        result = op.func(*args, **kwargs)
        for target, value in zip(targets, values, strict=True):
            if target.numel():
                cuts = not unseen and self._is_cut_off(target)
                self.memory.write(target, _with_value(value, target), cuts_gradient=cuts, unseen=unseen)
        return result

    def allow_change(self, target: Tensor) -> None:
        cell = self.memory.cell(target)
        if cell is not None and cell.state in self._parameters:
            self.report(CHANGES_PARAMETER)
        elif target.numel() and self.memory.is_outside(target):
            self.report(_CHANGES_OUTSIDE)
            self._changed_outside.append((target, target.detach().clone()))

    def _lower(self, op: Operator, args: Any, kwargs: Any, operands: Any, results: list[Tensor]) -> list[Value]:
        if not op.is_random and not any(tensor.numel() for tensor in results):
            return [self.memory.read(tensor) for tensor in results]
        values, detail = [], ""
        try:
            values = lowering.handle(lowering.Call(op, args, kwargs, results, self), *operands)
            if values is NotImplemented:
                values = self._decompose(op, args, kwargs)
            values = [_fitted(value, tensor) for value, tensor in zip(values, results, strict=False)]
        except Exception as error:  # A decomposition may fail in any way, and the op may turn out not to be needed.
            values, detail = [], str(error) if isinstance(error, Unsupported) else f"{type(error).__name__}: {error}"
        if len(values) == len(results):
            return values
        why = f"Tutti has no op for {op.func}" + (f" ({detail})." if detail else ".")
        if op.shapes_by_values:
            why = SHAPED_BY_VALUES.format(op.func)
            self.note_escape((args, kwargs), why)
        lost = [_lost(op, why, list(_nodes_in(operands)), tensor) for tensor in results[len(values) :]]
        if self._decomposing and not values and parts(lost[0])[0].origin != Origin.NOTHING:
            raise Unsupported(detail)  # so that the message names the op that the user called
        return [*values, *lost]

    def _decompose(self, op: Operator, args: Any, kwargs: Any) -> list[Value]:
        decomposition = lowering.decomposition(op)
        if decomposition is None or self._decomposing.count(op.func) > 1:
            raise Unsupported
        args, kwargs = map_tensors((args, kwargs), self._stand_in)
        self._decomposing.append(op.func)
        try:
            with self:
                results = decomposition(*args, **kwargs)
        finally:
            self._decomposing.pop()
        return [self.memory.read(tensor) for tensor in tensors_in(results)]

    def _stand_in(self, tensor: Tensor) -> Tensor:
        """Autograd does not see into a decomposition, so an operand without a gradient gets a storage of its own."""
        value = self.memory.read(tensor)
        if not any(part.trainable for part in parts(value)) or not self._is_cut_off(tensor):
            return tensor
        copy = tensor.detach().clone()
        self.memory.bind(copy, each(value, detach))
        return copy


def _is_dense(tensor: Tensor) -> bool:
    return bool(tensor.layout == torch.strided and not tensor.is_nested)


def _lost(op: Operator, why: str, inputs: list[Node], tensor: Tensor) -> Value:
    """Stands for a result that has no nodes. If it can never change, it may still become a constant."""
    nodes = [unsupported(why, inputs, dtype_of(tensor), tensor.shape) for _ in range(1 + tensor.is_complex())]
    for node in nodes:
        if op.is_random:
            node.origin = Origin.BATCH
        elif node.origin == Origin.FIXED_BUFFERS:
            node.origin = Origin.NOTHING
    return Pair(*nodes) if tensor.is_complex() else nodes[0]


def _nodes_in(value: Any) -> Iterator[Node]:
    if isinstance(value, Node):
        yield value
    elif isinstance(value, Sequence | dict) and not isinstance(value, str):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _nodes_in(item)


def _fitted(value: Value | complex, tensor: Tensor) -> Value:
    """A handler's result, in the tensor's dtype and shape."""
    dtype, shape = dtype_of(tensor), tuple(tensor.shape)
    if tensor.is_complex():
        value = as_pair(value)
    elif isinstance(value, Pair):
        value = value.re
    elif not isinstance(value, Node):
        value = full(value.real, shape, dtype)
    return each(value, lambda part: cast(part, dtype) if part.shape == shape else expand(cast(part, dtype), shape))


def _with_value(value: Value, tensor: Tensor) -> Value:
    """Keeps the tensor on a node that derives from nothing, which may then become a constant."""
    for index, part in enumerate(parts(value)):
        if part.origin == Origin.NOTHING and part.op != "full" and not tensor.is_conj() and not tensor.is_neg():
            part.value = (torch.view_as_real(tensor)[..., index] if tensor.is_complex() else tensor).detach().clone()
    return value

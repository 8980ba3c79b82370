"""Traces one call of the model or the loss."""

import collections
import contextlib
import inspect
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from . import results
from .arguments import Task
from .environment import announced_tracing
from .functions import FunctionWatcher
from .lowering import Findings
from .lowering.layers import is_updated_by_batch_norm
from .memory import Cell, Memory
from .module_state import ModuleState, Slot, same_values
from .nodes import Node, Origin, ancestors, cast, detach, dtype_of, full
from .operators import tensors_in
from .pairs import interleaved
from .problems import Place, Problem
from .python_state import snapshot
from .shapes import reduce
from .tracer import CHANGES_PARAMETER, Tracer

_ALIAS = "A tensor that was made before the call shares a parameter's memory. Use the parameter itself."
_NO_COUNT = "'{}' is a pair, which means (sum, count), but its second value is no count. Return the loss alone."
_COUNTED_TWICE = "The term '{}' is computed from the term '{}'. Tutti adds up all terms, so return only the parts."
_CUSTOM_BACKWARD = (
    "The backward method of {} would be ignored. Write it in PyTorch's own ops: x + (f(x) - x).detach() has the value "
    "of f(x) and the gradient of x."
)


@dataclass
class Trace:
    samples: int
    findings: Findings
    # By kind and name. The kinds are sum, count, output, update and batch_norm.
    roots: dict[tuple[str, str], Node] = field(default_factory=dict)
    layers: dict[str, Node] = field(default_factory=dict)  # what each module returns in prediction
    problems: list[Problem] = field(default_factory=list)
    leaves: list[Tensor] = field(default_factory=list)  # all that autograd would give a gradient
    changed: set[Slot] = field(default_factory=set)


def _leaf(op: str, name: str, tensor: Tensor, origin: Origin) -> Node:
    node = Node(op, (), dtype_of(tensor), (*tensor.shape, *[2] * tensor.is_complex()), name=name)
    node.origin, node.trainable = origin, op == "state" and tensor.requires_grad
    return node


def _core(node: Node) -> Node:
    while node.op in ("view", "detach", "cast") and node.size == node.inputs[0].size:
        node = node.inputs[0]
    return node


class Caller:
    def __init__(self, task: Task, state: ModuleState, dense_tables: set[str]) -> None:
        self._task, self._state, self._dense_tables = task, state, dense_tables
        self._memory = Memory()
        self.announces = False  # whether libraries hear that they are being traced
        self._parameters = {slot.name: slot.tensor for slot in state.slots if slot.is_trainable}
        for slot in state.slots:
            if slot.tensor.requires_grad and slot.original.is_cpu and slot.original.numel():
                self._memory.forbid(slot.original, _ALIAS)

    def trace(self, graph: str, samples: int, first_sample: int = 0) -> Trace:
        trace, batch = Trace(samples, Findings(self._dense_tables)), self._task.batch(samples, first_sample)
        self._state.prepare(training=graph == "train")
        self._memory.begin_call(graph == "train")
        for name, values in batch.items():
            self._memory.place(values, _leaf("field", name, values, Origin.BATCH))
        cells = {slot: self._place(slot) for slot in self._state.slots if slot.holders and slot.initial.numel()}
        tracer = Tracer(self._memory, trace.findings, self._parameters, graph == "train")
        try:
            modules = self._following_modules(tracer, trace if graph == "predict" else None)
            with modules, announced_tracing(self.announces), tracer, FunctionWatcher(tracer):
                returned = results.run(self._task, graph, batch)
            self._add_results(trace, tracer, returned)
        finally:
            tracer.undo_outside_changes()
        trace.problems += tracer.problems
        for slot, cell in cells.items():
            self._add_update(trace, slot, cell)
        if graph == "train":
            trace.roots |= {("batch_norm", str(i)): node for i, node in enumerate(trace.findings.batch_norms)}
            self._follow_autograd(trace, tracer, returned)
        return trace

    def python_state(self) -> dict[str, object]:
        return snapshot({"": self._task.model, "loss": self._task.loss}, self._memory.varies)

    def _place(self, slot: Slot) -> Cell:
        if not slot.saved and not slot.changes:
            cell = self._memory.adopt(slot.tensor)
            cell.state = slot.name
            return cell
        origin = Origin.WEIGHTS if slot.is_parameter or slot.changes else Origin.FIXED_BUFFERS
        return self._memory.place(slot.tensor, _leaf("state", slot.name, slot.tensor, origin), slot.name)

    @contextlib.contextmanager
    def _following_modules(self, tracer: Tracer, trace: Trace | None) -> Iterator[None]:
        calls: collections.Counter[str] = collections.Counter()

        def enter(module: nn.Module, args: Any) -> None:
            tracer.modules.append(self._state.paths.get(module, tracer.modules[-1]))

        def leave(module: nn.Module, args: Any, output: Any) -> None:
            tracer.modules.pop()
            if trace is not None and (path := self._state.paths.get(module)):
                calls[path] += 1
                with tracer.paused():
                    self._add_layer(trace, path if calls[path] == 1 else f"{path}:{calls[path]}", output)

        hooks = nn.modules.module
        with hooks.register_module_forward_pre_hook(enter), hooks.register_module_forward_hook(leave, always_call=True):
            yield

    def _add_layer(self, trace: Trace, name: str, output: Any) -> None:
        first = next((x for _, x in results.leaves(output, ())), None)
        if first is not None and self._memory.varies(first) and first.shape[:1] == (trace.samples,) and first.numel():
            trace.layers[name] = interleaved(self._memory.read(first))

    def _add_results(self, trace: Trace, tracer: Tracer, returned: results.Results) -> None:
        def total(value: Any) -> Node:
            if not isinstance(value, Tensor):
                return full(value)
            return reduce("sum", cast(interleaved(tracer.operand(value)), "float"), keep=False)

        for name, term in returned.terms.items():
            trace.roots["sum", name] = total(term.values) if term.scale == 1 else total(term.values) * term.scale
            trace.roots["count", name] = detach(total(term.count))
            if isinstance(term.count, Tensor) and self._is_no_count(term.count, trace.roots["count", name]):
                trace.problems.append(Problem(_NO_COUNT.format(name)))
        cores = {name: _core(interleaved(tracer.operand(term.values))) for name, term in returned.terms.items()}
        for (name, core), (other, total_node) in itertools.permutations(cores.items(), 2):
            if core.trainable and core in ancestors([total_node]):
                trace.problems.append(Problem(_COUNTED_TWICE.format(other, name)))
        trace.roots |= {("output", name): interleaved(tracer.operand(x)) for name, x in returned.outputs.items()}

    def _is_no_count(self, count: Tensor, node: Node) -> bool:
        """A sum of weights need not be whole. What comes from the model and is not whole, or is a mean, is a metric."""
        from_model = any(x.op == "state" and x.keys["name"] in self._parameters for x in ancestors([node]))
        is_fraction = _core(interleaved(self._memory.read(count))).op == "divide" or float(count.detach()) % 1 != 0
        return bool(count.requires_grad or (from_model and is_fraction))

    def _add_update(self, trace: Trace, slot: Slot, cell: Cell) -> None:
        tensor = slot.current
        is_tensor = isinstance(tensor, Tensor)
        replaced = not is_tensor or self._memory.cell(tensor) is not cell
        if slot.is_trainable and replaced:
            trace.problems.append(Problem(CHANGES_PARAMETER, Place(slot.name)))
        if slot.is_trainable and (replaced or cell.written):
            slot.reset()
        if slot.is_trainable or not (replaced or cell.written):
            return
        if not is_tensor or tensor.shape != slot.initial.shape:
            if slot.saved or slot.changes:  # Any other is a cache.
                trace.problems.append(Problem("A buffer changes its shape during the call.", Place(slot.name)))
            return
        node = interleaved(self._memory.read(tensor))
        if node.origin >= Origin.WEIGHTS or not same_values(tensor.detach(), slot.initial) or slot.changes:
            trace.changed.add(slot)
            if not is_updated_by_batch_norm(node):
                trace.roots["update", slot.name] = cast(detach(node), dtype_of(slot.initial))

    def _follow_autograd(self, trace: Trace, tracer: Tracer, returned: results.Results) -> None:
        ends = [tensor for tensor in tensors_in(returned) if tensor.requires_grad]
        trace.leaves += [tensor for tensor in ends if tensor.is_leaf]
        stack, seen = [tensor.grad_fn for tensor in ends], set()
        while stack:
            step = stack.pop()
            if step is None or step in seen:
                continue
            seen.add(step)
            stack += [earlier for earlier, _ in step.next_functions]
            if isinstance(step, torch.autograd.function.BackwardCFunction):
                function = step._forward_cls
                code = inspect.unwrap(function.forward).__code__
                place = tracer.places_without_gradient.get(step._sequence_nr() + 1, Place())
                place = Place(place.module, code.co_filename, code.co_firstlineno) if not place.file else place
                trace.problems.append(Problem(_CUSTOM_BACKWARD.format(function.__name__), place))
            elif hasattr(step, "variable"):
                trace.leaves += [] if id(step.variable) in trace.findings.variables else [step.variable]

"""Borrows the user's module for tracing, and gives it back as it was."""

import contextlib
import copy
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from .arguments import fits_in_int, working_copy
from .nodes import EXACT_IN_FLOAT
from .problems import Place, Problem, refuse

_ASLEEP, _AWAKE = 1e-4, 0.05


@dataclass(eq=False)
class Slot:
    """A parameter or buffer, however many names it has."""

    tensor: Tensor
    original: Tensor  # the user's own memory, which nothing touches
    initial: Tensor
    is_parameter: bool
    names: list[str] = field(default_factory=list)
    saved: bool = False  # whether state_dict has it
    holders: list[tuple[dict[str, Any], str]] = field(default_factory=list)
    changes: bool = False  # in training

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def is_trainable(self) -> bool:
        return self.is_parameter and bool(self.tensor.requires_grad)

    @property
    def current(self) -> Any:
        """The module may have been given another tensor in its place."""
        held = (holder[key] if key in holder else None for holder, key in self.holders)  # noqa: SIM401  TorchScript's
        others = [tensor for tensor in held if tensor is not self.tensor]
        return others[0] if others else self.tensor

    def reset(self) -> None:
        for holder, key in self.holders:
            holder[key] = self.tensor
        self.tensor.data = self.initial.clone()


def same_values(a: Tensor, b: Tensor) -> bool:
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    return bool(torch.equal(a, b) or torch.allclose(a, b, 0, 0, equal_nan=True))


class ModuleState:
    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self.paths = {module: path for path, module in model.named_modules()}
        self._training = {module: module.training for module in self.paths} if model.training else {}
        self._modes: list[bool] = []
        self._containers: list[tuple[Any, Any]] = []
        refuse(self._unusable())
        self.slots = self._find_slots()
        refuse(self._unsupported())

    def _held(self) -> Iterator[tuple[str, dict[str, Any], str, Tensor]]:
        for path, module in self.model.named_modules(remove_duplicate=False):
            for holder in (module._parameters, module._buffers):
                for key, tensor in holder.items():
                    if tensor is not None:
                        yield f"{path}.{key}".lstrip("."), holder, key, tensor

    def _unusable(self) -> Iterator[Problem]:
        for name, _, _, tensor in self._held():
            if nn.parameter.is_lazy(tensor) or tensor.is_meta:
                yield Problem("A tensor has no values yet. Call the model once, or load its weights.", Place(name))
            elif tensor.layout != torch.strided or tensor.is_quantized:
                yield Problem("A parameter or buffer is sparse or quantized. Keep it dense.", Place(name))

    def _find_slots(self) -> list[Slot]:
        slots: dict[int, Slot] = {}

        def slot_of(tensor: Tensor) -> Slot:
            if id(tensor) not in slots:
                slots[id(tensor)] = Slot(tensor, tensor.data, working_copy(tensor), id(tensor) in parameters)
            return slots[id(tensor)]

        parameters = {id(parameter) for parameter in self.model.parameters()}
        for name, tensor in self.model.state_dict(keep_vars=True).items():
            if isinstance(tensor, Tensor):
                slot_of(tensor).names.append(name)
                slot_of(tensor).saved = True
        for name, holder, key, tensor in self._held():
            slot_of(tensor).holders.append((holder, key))
            slot_of(tensor).names = slot_of(tensor).names or [name]
        return list(slots.values())

    def _unsupported(self) -> Iterator[Problem]:
        hooked = "A gradient hook would be ignored. Remove it."
        for module, path in self.paths.items():
            if module._backward_hooks or module._backward_pre_hooks:
                yield Problem(hooked, Place(path or "the model"))
            if (
                isinstance(module, nn.modules.batchnorm._BatchNorm)
                and module.momentum is None
                and module.track_running_stats
                and self._training.get(module, True)
            ):
                yield Problem("A batch norm has momentum=None. Give it a number.", Place(path or "the model"))
        starts: dict[int, str] = {}
        for slot in self.slots:
            tensor = slot.tensor
            if tensor._backward_hooks or getattr(tensor, "_post_accumulate_grad_hooks", None):
                yield Problem(hooked, Place(slot.name))
            if slot.is_parameter and tensor.numel() and starts.setdefault(tensor.data_ptr(), slot.name) != slot.name:
                text = "Two parameters share their memory. Tie them by assigning the parameter itself."
                yield Problem(text, Place(f"{slot.name} and {starts[tensor.data_ptr()]}"))
            if tensor.requires_grad and not slot.saved and slot.is_parameter:
                yield Problem("The model's state_dict leaves out or converts a parameter.", Place(slot.name))
            if slot.saved and not fits_in_int(slot.initial, EXACT_IN_FLOAT):
                yield Problem(
                    "An integer buffer holds values above 2^24. Register it with persistent=False.", Place(slot.name)
                )

    def prepare(self, training: bool) -> None:
        """Comes before every call, since the last one may have changed statistics or switched modes.

        A part that the user has put in evaluation mode, within a model in training mode, stays so.
        """
        for slot in self.slots:
            if slot.changes:
                slot.reset()
        if self._modes == [training, *(module.training for module in self.paths)]:
            return
        self.model.train(training)
        for module, flag in self._training.items() if training else ():
            module.training = flag
        self._modes = [training, *(module.training for module in self.paths)]
        text = "Switching between train() and eval() changes a parameter. Turn off the merging of weights."
        moved = [slot for slot in self.slots if slot.is_parameter and not same_values(slot.tensor.data, slot.initial)]
        refuse(Problem(text, Place(slot.name)) for slot in moved)

    def wake_zeros(self) -> bool:
        """Gives small values to the parameters that start at about zero, which hide what is behind them."""
        real = (slot for slot in self.slots if slot.tensor.requires_grad and slot.initial.numel())
        asleep = [slot for slot in real if slot.is_parameter and slot.initial.abs().max() < _ASLEEP]
        self._restore_attributes()  # A cache may hold the old values.
        for slot in asleep:
            slot.initial = torch.rand_like(slot.initial) * _AWAKE
            slot.reset()
        return bool(asleep)

    def _restore_attributes(self) -> None:
        self._modes = []
        for container, before in self._containers:
            container.clear()
            (container.extend if isinstance(container, list) else container.update)(before)

    def new_names(self) -> list[str]:
        """Of parameters and saved buffers that have appeared since the start."""
        known = {name for slot in self.slots for name in slot.names}
        return [
            name for name, value in self.model.state_dict().items() if name not in known and isinstance(value, Tensor)
        ]

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[None]:
        """Calls work on copies of the tensors. Attributes that they set, and caches that they fill, are undone."""
        held = [vars(module) for module in self.paths]
        held += [value for attributes in held for value in attributes.values() if isinstance(value, dict | list | set)]
        self._containers = [(container, copy.copy(container)) for container in held if _is_plain(container)]
        flags = [(slot.tensor.requires_grad, slot.tensor.grad if slot.is_parameter else None) for slot in self.slots]
        try:
            for slot in self.slots:
                if slot.is_parameter:
                    slot.tensor.grad = None
                slot.tensor.data = slot.initial.clone()
            yield
        finally:
            self._restore_attributes()
            for slot, (requires_grad, gradient) in zip(self.slots, flags, strict=True):
                slot.tensor.data = slot.original
                if slot.is_parameter:
                    slot.tensor.requires_grad_(requires_grad).grad = gradient
                for holder, key in slot.holders:
                    holder[key] = slot.tensor


def _is_plain(container: object) -> bool:
    return type(container).__module__ in ("builtins", "collections")

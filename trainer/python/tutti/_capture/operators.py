"""What the tracer needs to know about an ATen op, worked out once."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


class DispatchMode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or PyTorch imports its compiler, which takes seconds


@dataclass(frozen=True)
class Operator:
    func: Any
    name: str  # of the variant that changes nothing in place; with its namespace, unless that is aten
    is_composite: bool
    is_view: bool
    is_random: bool
    reads_values: bool  # gives Python a number
    shapes_by_values: bool
    written: tuple[tuple[int, str], ...]  # the position and name of each argument that it changes

    def targets(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Tensor]:
        return list(tensors_in([args[i] if i < len(args) else kwargs.get(name) for i, name in self.written]))


@functools.cache
def describe(func: Any) -> Operator:
    namespace, name = func._schema.name.split("::")
    if name.startswith("__"):
        name = name.replace("__i", "__")
    elif name.endswith("_"):
        name = name[:-1]
    arguments = enumerate(func._schema.arguments)
    known = torch._C._dispatch_has_kernel(func.name())
    return Operator(
        func,
        name if namespace == "aten" else f"{namespace}::{name}",
        is_composite=known and torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), COMPOSITE),
        is_view=(func.is_view and name != "lift_fresh") or torch.Tag.inplace_view in func.tags,
        is_random=torch.Tag.nondeterministic_seeded in func.tags and "attention" not in name,
        reads_values=torch.Tag.data_dependent_output in func.tags,
        shapes_by_values=torch.Tag.dynamic_output_shape in func.tags,
        written=tuple((i, a.name) for i, a in arguments if a.alias_info is not None and a.alias_info.is_write),
    )


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


def map_tensors(value: Any, function: Callable[[Tensor], Any]) -> Any:
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, dict):
        return {key: map_tensors(item, function) for key, item in value.items()}
    return [map_tensors(item, function) for item in value] if isinstance(value, list | tuple) else value

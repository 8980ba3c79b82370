"""What eager PyTorch computes, under the names that `tutti probe` uses."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from . import results
from .arguments import Batch, Task
from .lowering.random_ops import DrawRecorder
from .model_file import ModelFile
from .module_state import ModuleState


@dataclass
class Reference:
    given: dict[str, Tensor] = field(default_factory=dict)  # to the probe
    expected: dict[str, Tensor] = field(default_factory=dict)


def _real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def flat(tensor: Tensor) -> Tensor:
    return _real(tensor.detach().to_dense()).to(torch.float32, copy=True).flatten()


def sum_and_count(term: results.Term) -> tuple[Tensor, Tensor]:
    return term.values.sum() * float(term.scale), torch.as_tensor(term.count).detach().sum().float()


def _stored(tensor: Tensor) -> Tensor:
    tensor = _real(tensor.detach())
    dtype = torch.bool if tensor.dtype == torch.bool else torch.float32 if tensor.is_floating_point() else torch.int32
    return tensor.to(dtype, copy=True).contiguous()


def _nudged(tensor: Tensor, amount: float, generator: torch.Generator) -> Tensor:
    if not amount or not (tensor.is_floating_point() or tensor.is_complex()):
        return tensor.clone()
    return tensor * (1 - amount * torch.rand(tensor.shape, generator=generator) * 2)


def graph_of(result: str) -> str:
    return "train" if result.startswith(("gradient.", "state.")) else result.split(".")[0]


def compute(
    task: Task,
    state: ModuleState,
    file: ModelFile,
    batch: Batch,
    graphs: Iterable[str],
    gradients: bool,
    nudge: float = 0,
    seed: int = 0,
) -> Reference:
    """With a nudge, the weights and real fields first shrink by about that share, each value by its own amount."""
    generator, description = torch.Generator().manual_seed(seed), file.description
    reference = Reference({f"field.{entry['name']}": _stored(batch[entry["name"]]) for entry in description["fields"]})
    batch = {name: _nudged(values, nudge, generator) for name, values in batch.items()}
    parameters = [slot for slot in state.slots if slot.is_parameter and not slot.changes] if nudge else []
    weights = [_nudged(slot.initial, nudge, generator) for slot in parameters]
    for name in graphs:
        state.prepare(training=name == "train")
        for slot, weight in zip(parameters, weights, strict=True):
            slot.tensor.data = weight
        objective = _add_graph(reference, task, file, name, {key: values.clone() for key, values in batch.items()})
        if name == "train":
            reference.expected |= {f"state.{slot.name}": flat(slot.current) for slot in state.slots if slot.changes}
            reference.expected |= _gradients(objective, state, file) if gradients else {}
        for slot in parameters:
            slot.reset()
    return reference


def _add_graph(reference: Reference, task: Task, file: ModelFile, name: str, batch: Batch) -> Tensor:
    """Gives what the probe differentiates."""
    graph, recorder = file.description["graphs"][name], DrawRecorder()
    torch.default_generator.manual_seed(1)
    with recorder if file.has_random_nodes(name) else contextlib.nullcontext():
        returned = results.run(task, name, batch)
    keys = {node["key"] for node in graph["nodes"] if node["op"] == "random"}
    reference.given |= {f"random.{name}.{key}": x.contiguous() for key, x in enumerate(recorder.draws) if key in keys}
    objective = torch.zeros(())
    for term_name, term in returned.terms.items():
        total, count = sum_and_count(term)
        reference.expected[f"{name}.loss.{term_name}"] = torch.cat([flat(total), flat(count)])
        objective = objective + total / count if count else objective
    for entry in graph.get("outputs", ()):
        output = _real(returned.outputs[entry["name"]])
        reference.expected[f"{name}.output.{entry['name']}"] = flat(output)
        if name == "train" and output.is_floating_point():
            cotangent = torch.randn(output.shape, generator=torch.Generator().manual_seed(len(reference.given)))
            reference.given[f"cotangent.{entry['name']}"] = cotangent
            objective = objective + (output * cotangent).sum()
    return objective


def _gradients(objective: Tensor, state: ModuleState, file: ModelFile) -> dict[str, Tensor]:
    kinds = {entry["name"]: entry["kind"] for entry in file.description["state"]}
    trained = [slot for slot in state.slots if kinds.get(slot.name) in ("parameter", "table")]
    tensors = [slot.tensor for slot in trained]
    found = (
        torch.autograd.grad(objective, tensors, allow_unused=True) if objective.requires_grad else [None] * len(tensors)
    )
    pairs = zip(trained, found, strict=True)
    return {
        f"gradient.{slot.name}": flat(slot.initial * 0 if gradient is None else gradient) for slot, gradient in pairs
    }

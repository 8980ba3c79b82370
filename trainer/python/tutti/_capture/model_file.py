"""Assembles and writes the file that docs/model-file.md describes."""

import json
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from safetensors.torch import save_file
from torch import Tensor

from ..errors import CaptureError
from .arguments import Task
from .calls import Trace
from .lowering.registry import IndexRange
from .module_state import ModuleState, Slot
from .nodes import bytes_of, dtype_of
from .problems import refuse
from .tracing import GraphTracer
from .unify import Constants, Json, Unifier, sample_axis

_VERSION = "1"


@dataclass
class ModelFile:
    description: Json
    tensors: dict[str, Tensor]
    values_per_sample: int = 0  # that one call computes
    averages_a_selection: bool = False
    layers: Sequence[Json] = ()

    def has_random_nodes(self, graph: str) -> bool:
        return any(node["op"] == "random" for node in self.description["graphs"][graph]["nodes"])

    def write(self, path: Path) -> None:
        text = json.dumps(self.description, separators=(",", ":"), allow_nan=False)
        checksums = {name: zlib.crc32(bytes_of(tensor)) for name, tensor in self.tensors.items()}
        metadata = {"tutti_model": _VERSION, "graph": text, "tensor_checksums": json.dumps(checksums)}
        layers = json.dumps(self.layers, separators=(",", ":"))
        metadata |= {"layers": layers, "layers_checksum": str(zlib.crc32(layers.encode()))}
        save_file(self.tensors, path, metadata | {"checksum": str(zlib.crc32(text.encode()))})


def trace_model(task: Task, state: ModuleState, dense_tables: frozenset[str] = frozenset()) -> ModelFile:
    tracer, constants = (
        GraphTracer(task, state, set(dense_tables)),
        Constants([n for s in state.slots for n in s.names]),
    )
    graphs: dict[str, Json] = {}
    ranges: dict[str, IndexRange] = {}
    trained: set[int] = set()
    layers: list[Json] = []
    work, averages = 0, False
    for name in task.graphs:
        traces = tracer.traces(name)
        if traces:
            unifier = Unifier(traces, constants)
            graphs[name] = unifier.graph()
            if any("opt_einsum" in Path(problem.place.file).parts for problem in unifier.problems):
                unifier = Unifier(tracer.larger_traces(name), constants)
                graphs[name] = unifier.graph()
            layers += unifier.layers()
            tracer.problems += unifier.problems
            trained |= {id(leaf) for leaf in traces[0].leaves}
            _narrow(ranges, traces[0])
            growth = (traces[-1].findings.values - traces[0].findings.values) // (
                traces[-1].samples - traces[0].samples
            )
            work, averages = max(work, growth), averages or traces[0].findings.averages_a_selection
    refuse(tracer.problems)
    if not all("losses" in graph or "outputs" in graph for graph in graphs.values()):
        raise CaptureError("the model returns no tensor with the samples on its first axis")
    if not any(id(slot.tensor) in trained for slot in state.slots):
        raise CaptureError("no parameter gets a gradient, so there is nothing to train")
    tables, misused = _tables(graphs)
    misused |= tables & {slot.name for slot in state.slots if id(slot.tensor) not in trained}
    if misused:
        return trace_model(task, state, dense_tables | misused)
    graphs["train"].setdefault("updates", [])
    first_use = {name: i for i, name in enumerate(dict.fromkeys(_names(graphs, "state")))}
    slots = [slot for slot in state.slots if slot.saved or slot.changes]
    slots.sort(key=lambda slot: first_use.get(slot.name, len(first_use)))
    used = {*task.inputs, *_names(graphs, "field")}
    description = {
        "fields": [_field(name, values, ranges.get(name)) for name, values in task.example.items() if name in used],
        "inputs": task.inputs,
        "state": [_state(slot, id(slot.tensor) in trained, slot.name in tables) for slot in slots],
        "graphs": graphs,
    }
    # safetensors refuses tensors that share a storage.
    tensors = {slot.name: slot.initial.clone() for slot in slots} | constants.tensors
    return ModelFile(description, tensors, work, averages, layers)


def _narrow(ranges: dict[str, IndexRange], trace: Trace) -> None:
    for name, found in trace.findings.ranges.items():
        ranges[name] = found.within(ranges.get(name, found))


def _names(graphs: dict[str, Json], op: str) -> Iterator[str]:
    return (node["name"] for graph in graphs.values() for node in graph["nodes"] if node["op"] == op)


def _tables(graphs: dict[str, Json]) -> tuple[set[str], set[str]]:
    """The tensors that are looked up, and those of them that are also used in another way."""
    looked_up: set[str] = set()
    others: set[str] = set()
    for graph in graphs.values():
        nodes = graph["nodes"]
        for node in nodes:
            per_sample = node["op"] == "lookup" and sample_axis(node["shape"])
            for name in (nodes[i]["name"] for i in node["inputs"] if nodes[i]["op"] == "state"):
                looked_up |= {name} if node["op"] == "lookup" else set()
                others |= set() if per_sample else {name}
    return looked_up, looked_up & others


def _field(name: str, values: Tensor, valid: IndexRange | None) -> Json:
    field: Json = {"name": name, "dtype": dtype_of(values), "shape": [*values.shape[1:], *[2] * values.is_complex()]}
    if valid is not None:
        field["range"] = [valid.lowest, valid.end]
        if valid.ignored is not None and not valid.lowest <= valid.ignored < valid.end:
            field["ignored"] = valid.ignored
    return field


def _state(slot: Slot, trained: bool, is_table: bool) -> Json:
    if slot.is_parameter and not slot.changes:
        kind = "frozen" if not trained or not slot.initial.numel() else "table" if is_table else "parameter"
    else:
        kind = "statistic" if slot.changes else "buffer"
    return {"name": slot.name, "kind": kind, "aliases": slot.names[1:]} | ({} if slot.saved else {"saved": False})

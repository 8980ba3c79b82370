"""Compares the graphs with PyTorch at batch sizes far from the traced ones, where the code may take another path."""

import warnings
from pathlib import Path

import torch

from ..errors import CaptureError
from . import check, reference
from .arguments import Batch, Task, has_fractions
from .model_file import ModelFile
from .module_state import ModuleState
from .reference import Reference

_LARGE_SIZES = (258, 130, 66, 34, 18)
_MOST_VALUES = 60_000_000  # in all results of one call, which bounds the time and the memory


def check_large_batch(task: Task, state: ModuleState, file: ModelFile, path: Path) -> int | None:
    """Gives the size, if one is affordable."""
    samples = next((size for size in _LARGE_SIZES if size * file.values_per_sample <= _MOST_VALUES), 0)
    if samples <= task.samples + 2:
        return None
    for batch in (_varied(task, samples), task.batch(samples)):
        eager, failed = _eager_results(task, state, file, batch)
        if failed:
            continue
        if wrong := _wrong_graphs(task, state, file, path, batch, eager, {}):
            raise CaptureError(
                f"the model computes something else at a batch of {samples} than at 3, 5 and 7, so no file is written. "
                "Look for code that uses the batch size in min, max, int or a comparison. "
                f"({next(iter(wrong.values()))})"
            )
        return samples
    return None


def _varied(task: Task, samples: int) -> Batch:
    """Copies of a few samples would hide a choice among them. So each value comes from any sample, and reals shrink."""
    batch, generator = task.batch(samples), torch.Generator().manual_seed(0)
    for name, values in task.example.items():
        if values.dtype != torch.bool:
            batch[name] = values.gather(0, torch.randint(task.samples, batch[name].shape, generator=generator))
        if has_fractions(values):
            batch[name] *= 1 - torch.rand(batch[name].shape, generator=generator) / 4
    return batch


def find_least_batches(task: Task, state: ModuleState, file: ModelFile, path: Path) -> None:
    """Marks the graphs that are wrong for one or two samples, so that Tutti refuses such a batch."""
    for samples in (2, 1):
        batch = task.batch(samples)
        for name in _wrong_graphs(task, state, file, path, batch, *_eager_results(task, state, file, batch)):
            graph = file.description["graphs"][name]
            graph["least_batch"] = max(graph.get("least_batch", 1), samples + 1)


def _eager_results(task: Task, state: ModuleState, file: ModelFile, batch: Batch) -> tuple[Reference, dict[str, str]]:
    """Without gradients, to save time. Also gives the graphs that PyTorch cannot run, with the reasons."""
    eager, failed = Reference(), {}
    for name in file.description["graphs"]:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # The user has not asked for such a batch.
                found = reference.compute(task, state, file, batch, [name], gradients=False)
        except Exception as error:  # The user's code may fail in any way.
            failed[name] = str(error)
        else:
            eager.given |= found.given
            eager.expected |= found.expected
    return eager, failed


def _wrong_graphs(
    task: Task, state: ModuleState, file: ModelFile, path: Path, batch: Batch, eager: Reference, failed: dict[str, str]
) -> dict[str, str]:
    """With the reasons."""
    wrong = dict(failed)
    # The probe does not say which graph it cannot run, so they are left out one by one.
    while names := [name for name in file.description["graphs"] if name not in wrong]:
        try:
            got = check.probe(_without(file, set(wrong), path), eager.given)
        except CaptureError as error:
            wrong[names[0]] = str(error)
            continue
        for name in names:
            expected = {key: x for key, x in eager.expected.items() if reference.graph_of(key) == name}
            verdict = check.judge(
                expected,
                got,
                lambda *nudge, name=name: reference.compute(task, state, file, batch, [name], False, *nudge),
            )
            if verdict.wrong and not verdict.is_chaotic:
                wrong[name] = f"{verdict.wrong[0]} is off by {verdict.errors[verdict.wrong[0]]:.1e}"
        break
    return wrong


def _without(file: ModelFile, left_out: set[str], path: Path) -> Path:
    """The probe runs all graphs of a file, so those that are left out give way to one that reads a single weight."""
    if not left_out:
        return path
    trained = (entry for entry in file.description["state"] if entry["kind"] in ("parameter", "table"))
    name = min(trained, key=lambda entry: entry["kind"])["name"]
    weight = file.tensors[name]
    nodes = [
        {"op": "state", "inputs": [], "shape": [*weight.shape, *[2] * weight.is_complex()], "name": name},
        {"op": "view", "inputs": [0], "shape": [], "strides": [], "offset": 0},
        {"op": "view", "inputs": [0], "shape": [{"n": [0, 1, 0]}], "strides": [0], "offset": 0},
        {"op": "full", "inputs": [], "shape": [], "value": 1},
    ]
    graphs = dict(file.description["graphs"])
    for key in left_out:
        graphs[key] = {
            "nodes": [node | {"dtype": "float", "module": ""} for node in nodes],
            "losses": [term | {"sum": 1, "count": 3} for term in graphs[key].get("losses", ())],
            "outputs": [output | {"node": 2} for output in graphs[key].get("outputs", ())],
        }
    ModelFile(file.description | {"graphs": graphs}, file.tensors).write(path.with_name("part.tutti"))
    return path.with_name("part.tutti")

"""Finds out whether the loss, metrics or outputs mix the samples of a batch, by comparing a batch with its parts."""

import torch

from . import results
from .arguments import Batch, Task, has_fractions
from .check import TOLERANCE, size_of
from .lowering.random_ops import TypicalDraws
from .model_file import ModelFile
from .module_state import ModuleState
from .reference import flat, sum_and_count

_METRIC_TOLERANCE, _PARTS = 1e-5, 4


def mixes_samples(task: Task, state: ModuleState, file: ModelFile, graph: str) -> bool:
    runs = []
    for samples, first in ((8, 0), (3, 0), (5, 3)):
        state.prepare(training=False)
        batch = task.batch(samples, first)
        with TypicalDraws():
            returned = results.run(task, graph, batch)
        names = [entry["name"] for entry in file.description["graphs"][graph].get("outputs", ())]
        sums = {name: sum_and_count(term)[0].detach() for name, term in returned.terms.items()}
        runs.append(sums | {name: returned.outputs[name].detach() for name in names})
    for name, whole in runs[0].items():
        a, b = runs[1][name], runs[2][name]
        if a.shape[1:] != b.shape[1:]:
            return True
        if size_of(flat(torch.cat([a, b]) if whole.dim() else a + b) - flat(whole)) > TOLERANCE * size_of(flat(whole)):
            return True
    return False


def metrics_mix_samples(task: Task, state: ModuleState, file: ModelFile) -> bool:
    """Compares the least batches with their union. Larger ones would share samples, and so their root or maximum."""
    least = file.description["graphs"]["metrics"].get("least_batch", 1)
    parts = [task.batch(least + (index % 2 if least > 1 else 0), index * least) for index in range(_PARTS)]
    # Large samples have nearly the same mean error, which would hide a root of it.
    unlike = [{name: _scaled(x, 0.5**index) for name, x in part.items()} for index, part in enumerate(parts)]
    try:
        return _differs_from_union(task, state, unlike) or _differs_from_union(task, state, parts)
    except Exception:  # The user's code may refuse values that the example does not have.
        return _differs_from_union(task, state, parts)


def _scaled(values: torch.Tensor, factor: float) -> torch.Tensor:
    return values * factor if has_fractions(values) else values


def _differs_from_union(task: Task, state: ModuleState, parts: list[Batch]) -> bool:
    union = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
    runs = []
    for batch in (union, *parts):
        state.prepare(training=False)
        with TypicalDraws():
            terms = results.run(task, "metrics", {name: x.clone() for name, x in batch.items()}).terms
        runs.append(torch.tensor([[float(x.detach()) for x in sum_and_count(term)] for term in terms.values()]))
    whole, each = runs[0].double(), torch.stack(runs[1:]).double()
    # Against the parts' sizes, since a sum with signs may cancel.
    agrees = (each.sum(0) - whole).abs() <= _METRIC_TOLERANCE * each.abs().sum(0)
    return bool((whole.isfinite() & ~(agrees & each.isfinite().all(0))).any())

"""Finds out whether the loss or the outputs mix the samples of a batch, by comparing a batch with its parts."""

import torch

from . import results
from .arguments import Task
from .check import TOLERANCE, size_of
from .lowering.random_ops import TypicalDraws
from .model_file import ModelFile
from .module_state import ModuleState
from .reference import flat, sum_and_count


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

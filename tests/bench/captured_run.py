"""Captures one of the published models, and writes the data and the settings that train it."""

import contextlib
import sys
from pathlib import Path

import h5py
import torch

import tutti
from published_models import Task
from workload import Config

OPTIMIZER = {"type": "adamw", "lr": 1e-4}
MOST_BYTES = 2**28  # of a field
# Pictures are stored as bytes, as the layer lists' are.
AS_PICTURE = {"mean": 128, "std": 32}


def captured_run(task: Task, folder: Path, batches: int = 1) -> Config:
    """The data is the task's batch, up to this many times."""
    folder.mkdir(exist_ok=True)
    example = {field: values[:2] for field, values in task.batch.items()}
    with contextlib.redirect_stdout(sys.stderr):
        tutti.capture(task.model, folder / "model.tutti", example=example, inputs=task.inputs, loss=task.loss)
    pictures = [field for field in task.inputs if task.batch[field].dim() == 4]
    stored = task.batch | {field: (task.batch[field] * 32 + 128).clamp(0, 255).byte() for field in pictures}
    batches = max(1, min(batches, *(MOST_BYTES // values.nbytes for values in stored.values())))
    with h5py.File(folder / "data.h5", "w") as file:
        for field, values in stored.items():
            file[field] = torch.cat([values] * batches).numpy()
    fields = {field: {"dataset": field} | (AS_PICTURE if field in pictures else {}) for field in stored}
    return {
        "model": {"file": str(folder / "model.tutti")},
        "data": {"train": str(folder / "data.h5"), "fields": fields, "batch_size": len(stored[task.inputs[0]])},
        "optimizer": OPTIMIZER,
        "checkpoint": False,
    }

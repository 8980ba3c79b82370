"""tutti.capture."""

import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .._program import program
from ..errors import CaptureError
from .arguments import Loss, checked_task
from .check import TOLERANCE, compare, mixes_samples
from .environment import plain_pytorch
from .model_file import trace_model
from .module_state import ModuleState

_LOSS_MIXES = (
    "note: the loss mixes the samples of a batch, or is a mean over a number of values that depends on the data. It "
    "sees one rank's share of the batch, as under DistributedDataParallel. A pair (sum, count) gives a mean over the "
    "whole batch."
)
_SENSITIVE = "note: errors above 1e-3 pass here, since PyTorch's own results move about as much under rounding."
_OUTPUTS_MIX = "note: in evaluation mode, a sample's outputs depend on the other samples of its batch."


def capture(
    model: Any,
    path: str | os.PathLike[str],
    *,
    example: Mapping[str, Any],
    inputs: Sequence[str],
    loss: Loss | None = None,
) -> None:
    """Writes a PyTorch module and its loss to a model file, which a run file names as `model: {file: PATH}`.

    `example` is one small batch: tensors or arrays by field name, with the samples on the first axis. `inputs` names
    the fields that `model(...)` takes, in order. `loss(model, batch)` returns a mean over the batch, one value a
    sample, a pair (sum, count), or a dict of these. Without it, the run file's loss applies to the model's outputs.

    The file appears only if Tutti's results agree with PyTorch's. The module is left as it was. Raises CaptureError.
    """
    target = Path(path)
    if target.is_dir() or not target.parent.is_dir() or not os.access(target.parent, os.W_OK):
        raise CaptureError(f"cannot write '{target}': it must be a file in a writable folder that exists")
    program()  # Without it there can be no check, which is better found out now.
    with plain_pytorch(), tempfile.TemporaryDirectory(prefix=".capture-", dir=target.parent) as folder:
        task, draft = checked_task(model, example, inputs, loss), Path(folder, "model.tutti")
        state, sizes = ModuleState(task.model), (task.samples, 6 if task.samples == 4 else 4)
        with state.borrowed():
            file = trace_model(task, state)
            notes = [_LOSS_MIXES] if loss is not None and mixes_samples(task, state, file, "evaluate") else []
            if mixes_samples(task, state, file, "predict"):
                file.description["graphs"]["predict"]["mixes_samples"] = True
                notes.append(_OUTPUTS_MIX)
            file.write(draft)
            checks = [compare(task, state, file, draft, samples) for samples in sizes]
        if any(error > TOLERANCE for check in checks for error in check.values()):
            notes.append(_SENSITIVE)
        Path(folder, "ordinary").touch()
        shutil.copymode(Path(folder, "ordinary"), draft)  # safetensors may make its files private.
        draft.replace(target)
    errors = ", ".join(f"{kind} {max(check[kind] for check in checks):.0e}" for kind in checks[0])
    print(
        f"{target}: relative errors against PyTorch at batch sizes {sizes[0]} and {sizes[1]}: {errors}",
        *notes,
        sep="\n",
    )

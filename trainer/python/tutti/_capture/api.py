"""tutti.capture."""

import dataclasses
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from .._program import program
from ..errors import CaptureError
from .arguments import Loss, Task, checked_task, loses_digits
from .batch_sizes import check_large_batch, find_least_batches
from .check import TOLERANCE, compare
from .environment import plain_pytorch
from .mixing import metrics_mix_samples, mixes_samples
from .model_file import ModelFile, trace_model
from .module_state import ModuleState
from .tracing import SIZES

_LOSS_MIXES = (
    "note: the loss mixes the samples of a batch, is a sum over them, or is a mean over a count that depends on the "
    "data. It sees one rank's share of the batch, as under DistributedDataParallel, so the number of ranks matters."
)
_METRICS_MIX = (
    "note: a metric is no plain mean over the samples, so its value depends on the batch size and the number of ranks. "
    "Return a value for each sample, or a pair (sum, count)."
)
_MASKED_MEAN = (
    "note: a mean over x[mask] is NaN if a rank's share of a batch has no such value. Return a pair (sum, count) "
    "instead."
)
_LEAST = "note: smaller batches fail or take another path, so each rank needs this many samples: {}."
_NO_LARGE_BATCH = (
    "note: no batch above {} was tried. If the code treats larger ones differently, give a larger example."
)
_EXTRA_STATE = "note: the state_dict holds values that are not tensors, which Tutti leaves out. Load with strict=False."
_LOSES_DIGITS = "note: the field '{}' loses much of its variation in 32 bits. Subtract its offset in the data."
_SENSITIVE = "note: errors above 1e-3 pass here, since PyTorch's own results move about as much under rounding."
_LOCAL_NORM = "note: a SyncBatchNorm is captured as a plain batch norm, which sees only its rank's share of the batch."
_OUTPUTS_MIX = "note: in evaluation mode, a sample's outputs depend on the other samples of its batch."


def capture(
    model: Any,
    path: str | os.PathLike[str],
    *,
    example: Mapping[str, Any],
    inputs: Sequence[str],
    loss: Loss | None = None,
    metrics: Loss | None = None,
) -> None:
    """Writes a PyTorch module and its loss to a model file, which a run file names as `model: {file: PATH}`.

    `example` is one small batch: tensors or arrays by field name, with the samples on the first axis. `inputs` names
    the fields that `model(...)` takes, in order. `loss(model, batch)` returns a mean over the batch, one value a
    sample, a pair (sum, count), or a dict of these. Without it, the run file's loss applies to the model's outputs.
    `metrics(model, batch)` returns such a dict too. Only validation runs it, and reports the mean of each entry.

    The file appears only if Tutti's results agree with PyTorch's. The module is left as it was. Raises CaptureError.
    """
    target = Path(path)
    if target.is_dir() or not target.parent.is_dir() or not os.access(target.parent, os.W_OK):
        raise CaptureError(f"cannot write '{target}': it must be a file in a writable folder that exists")
    program()  # Without it there can be no check, which is better found out now.
    with plain_pytorch(), tempfile.TemporaryDirectory(prefix=".capture-", dir=target.parent) as folder:
        task, draft = checked_task(model, example, inputs, loss, metrics), Path(folder, "model.tutti")
        state = ModuleState(task.model)
        for name in filter(lambda name: loses_digits(task.example[name]), task.example):
            print(_LOSES_DIGITS.format(name))  # now, since it may be why the check fails
        with state.borrowed():
            file = trace_model(task, state)
            lines = _check(task, state, file, draft)
        file.write(draft)
        Path(folder, "ordinary").touch()
        shutil.copymode(Path(folder, "ordinary"), draft)  # safetensors may make its files private.
        draft.replace(target)
    print(f"{target}: " + "\n".join(lines))


def _check(task: Task, state: ModuleState, file: ModelFile, draft: Path) -> list[str]:
    """Adds what the checks find to the file's description, and gives the lines to print."""
    sizes = [task.samples, task.samples // 2 * 2 + 2]  # Only odd sizes are traced.
    file.write(draft)
    checks = [compare(task, state, file, draft, sizes[0])]
    if state.wake_zeros():
        weights = {slot.name: slot.initial for slot in state.slots if slot.name in file.tensors}
        file = dataclasses.replace(file, tensors=file.tensors | {name: x.clone() for name, x in weights.items()})
        file.write(draft)
    checks.append(compare(task, state, file, draft, sizes[1]))
    large = check_large_batch(task, state, file, draft)
    find_least_batches(task, state, file, draft)
    graphs, outputs_mix = file.description["graphs"], mixes_samples(task, state, file, "predict")
    if outputs_mix or file.has_random_nodes("predict"):  # Typical draws could hide it.
        graphs["predict"]["mixes_samples"] = True
    errors = ", ".join(f"{kind} {max(check[kind] for check in checks):.0e}" for kind in checks[0])
    least = ", ".join(f"{graph['least_batch']} to {name}" for name, graph in graphs.items() if "least_batch" in graph)
    notes = {
        _SENSITIVE: any(error > TOLERANCE for check in checks for error in check.values()),
        _LOSS_MIXES: task.loss is not None and mixes_samples(task, state, file, "evaluate"),
        _METRICS_MIX: task.metrics is not None and metrics_mix_samples(task, state, file),
        _MASKED_MEAN: file.averages_a_selection,
        _OUTPUTS_MIX: outputs_mix,
        _LOCAL_NORM: any(isinstance(module, nn.SyncBatchNorm) for module in task.model.modules()),
        _LEAST.format(least): bool(least),
        _NO_LARGE_BATCH.format(max(*sizes, *SIZES)): large is None and sizes[1] < 32,
        _EXTRA_STATE: not all(isinstance(value, Tensor) for value in task.model.state_dict().values()),
    }
    first = f"relative errors against PyTorch at batch sizes {sizes[0]} and {sizes[1]}: {errors}"
    return [
        first + (f"; results also agree at {large}" if large else ""),
        *(text for text, due in notes.items() if due),
    ]

"""Compares Tutti with eager PyTorch before the file appears."""

import math
import statistics
import subprocess
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from .._program import environment, program
from ..errors import CaptureError
from . import reference, results
from .arguments import Task
from .model_file import ModelFile
from .module_state import ModuleState

TOLERANCE, _WIDEST_TOLERANCE = 1e-3, 0.25
_NUDGE, _NUDGES, _NOISE_FACTOR = 1e-6, 4, 4
_KINDS = {"gradient": "gradients", "state": "statistics", "loss": "loss", "output": "outputs"}


def _kind(name: str) -> str:
    first, second, *_ = name.split(".")
    return _KINDS.get(first) or _KINDS[second]


def _size(values: Tensor) -> float:
    """The root mean square of the finite values."""
    length = float(values.norm())
    if not 1e-15 < length < math.inf:  # Only then is the slow way needed.
        length = float(values.double().nan_to_num(0, 0, 0).norm())
    return length / math.sqrt(max(values.numel(), 1))


def _gap(have: Tensor, want: Tensor) -> Tensor | None:
    """None if they differ in where they are not finite."""
    gap = have - want
    if math.isfinite(float(gap.sum())):
        return gap
    gap = torch.where((have == want) | (have.isnan() & want.isnan()), 0, have.double() - want)
    return gap if gap.isfinite().all() else None


def _errors(expected: dict[str, Tensor], got: dict[str, Tensor]) -> dict[str, float]:
    """Relative to each tensor's size. One that should be zero holds only rounding, so the usual size sets a floor."""
    sizes = {name: _size(values) for name, values in expected.items()}
    floors = {}
    for kind in ("gradients", "statistics"):
        of_kind = [size for name, size in sizes.items() if _kind(name) == kind and size]
        floors[kind] = max(0.01 * statistics.median(of_kind), 1e-4 * max(of_kind)) if of_kind else 0
    errors = {}
    for name, want in expected.items():
        have = got[name].flatten().float() if name in got else None
        gap = _gap(have, want) if have is not None and have.shape == want.shape else None
        if gap is None:
            errors[name] = math.inf
        elif _kind(name) == "loss":  # The sum and the count each have to be right.
            errors[name] = float((gap.abs() / (want.abs() + 1e-4 * want[1].abs() + 1e-30)).nan_to_num(0).max())
        else:
            errors[name] = _size(gap) / (sizes[name] + floors.get(_kind(name), 0) + 1e-30)
    return errors


def _worst(errors: dict[str, float]) -> dict[str, float]:
    return {
        kind: max(found) for kind in _KINDS.values() if (found := [e for n, e in errors.items() if _kind(n) == kind])
    }


def _probe(path: Path, given: dict[str, Tensor]) -> dict[str, Tensor]:
    batch, found = path.with_name("batch.safetensors"), path.with_name("results.safetensors")
    save_file(given, batch)
    found.unlink(missing_ok=True)
    command = [str(program()), "probe", str(path), str(batch), str(found)]
    done = subprocess.run(
        command, env=environment(), stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        raise CaptureError(f"Tutti cannot run the captured model (status {done.returncode}): {done.stderr.strip()}")
    return dict(load_file(found))


def _refuse_non_finite(expected: dict[str, Tensor]) -> None:
    for name, values in expected.items():
        if name.startswith(("train.loss.", "gradient.")) and not values.sum().isfinite():
            raise CaptureError(f"in PyTorch itself, {name} is not finite on the example, so nothing can be checked")


def compare(task: Task, state: ModuleState, file: ModelFile, path: Path, samples: int) -> dict[str, float]:
    """The worst error of each kind of result."""
    batch = task.batch(samples)
    eager = reference.compute(task, state, file, batch)
    _refuse_non_finite(eager.expected)
    errors = _errors(eager.expected, _probe(path, eager.given))
    noise = dict.fromkeys(_KINDS.values(), 0.0)
    for attempt in range(_NUDGES + 1):
        limits = {kind: min(TOLERANCE + _NOISE_FACTOR * level, _WIDEST_TOLERANCE) for kind, level in noise.items()}
        name = max(errors, key=lambda name: errors[name] / limits[_kind(name)])
        if errors[name] <= limits[_kind(name)]:
            return _worst(errors)
        if attempt < _NUDGES:  # Rounding flips a ReLU here and there, and some models magnify that.
            nudged = reference.compute(task, state, file, batch, _NUDGE, attempt)
            noise |= {kind: max(noise[kind], e) for kind, e in _worst(_errors(eager.expected, nudged.expected)).items()}
    wrong = [other for other in errors if other != name and errors[other] > limits[_kind(other)]]
    raise CaptureError(
        f"Tutti and PyTorch disagree on a batch of {samples}, so no file is written. The relative error of {name} is "
        f"{errors[name]:.1e}, where {limits[_kind(name)]:.1e} is allowed"
        + (f". {len(wrong)} more are wrong, such as {', '.join(wrong[:3])}" if wrong else "")
    )


def mixes_samples(task: Task, state: ModuleState, file: ModelFile, graph: str) -> bool:
    """Whether a batch gives something else than its parts do, in evaluation mode.

    With random draws, that does not show.
    """
    if file.has_random_nodes(graph):
        return False
    state.set_mode(False)
    state.reset_statistics()
    whole, *parts = (results.run(task, graph, task.batch(*part)) for part in ((5, 0), (2, 0), (3, 2)))
    pairs = [
        (sum(reference.sum_and_count(part.terms[name])[0] for part in parts), reference.sum_and_count(term)[0])
        for name, term in whole.terms.items()
    ]
    for name in (entry["name"] for entry in file.description["graphs"][graph].get("outputs", ())):
        if len({run.outputs[name].shape[1:] for run in (whole, *parts)}) > 1:
            return True
        pairs.append((torch.cat([part.outputs[name] for part in parts]), whole.outputs[name]))
    flat = [(reference.flat(joined), reference.flat(together)) for joined, together in pairs]
    return any(_size(joined - together) > TOLERANCE * _size(together) for joined, together in flat)

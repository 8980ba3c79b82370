"""Compares Tutti with eager PyTorch before the file appears."""

import functools
import math
import statistics
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from .._program import environment, program
from ..errors import CaptureError
from . import reference
from .arguments import Task
from .model_file import ModelFile
from .module_state import ModuleState

TOLERANCE, _WIDEST_TOLERANCE = 1e-3, 0.25
_NUDGE, _NUDGES, _NOISE_FACTOR = 1e-6, 4, 4
_KINDS = {"gradient": "gradients", "state": "statistics", "loss": "loss", "output": "outputs"}


def _kind(name: str) -> str:
    first, second, *_ = name.split(".")
    return _KINDS.get(first) or _KINDS[second]


def size_of(values: Tensor) -> float:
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
    sizes = {name: size_of(values) for name, values in expected.items()}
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
            errors[name] = size_of(gap) / (sizes[name] + floors.get(_kind(name), 0) + 1e-30)
    return errors


def _worst(errors: dict[str, float]) -> dict[str, float]:
    return {
        kind: max(found) for kind in _KINDS.values() if (found := [e for n, e in errors.items() if _kind(n) == kind])
    }


def probe(path: Path, given: dict[str, Tensor]) -> dict[str, Tensor]:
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


class Verdict(NamedTuple):
    errors: dict[str, float]
    wrong: list[str]  # the worst first
    limit: float  # of the worst

    @property
    def is_chaotic(self) -> bool:
        """Whether PyTorch's own results move too much under rounding to say anything."""
        return self.limit == _WIDEST_TOLERANCE


def judge(
    expected: dict[str, Tensor], got: dict[str, Tensor], nudged: Callable[[float, int], reference.Reference]
) -> Verdict:
    errors, noise = _errors(expected, got), dict.fromkeys(_KINDS.values(), 0.0)
    for attempt in range(_NUDGES + 1):
        limits = {name: min(TOLERANCE + _NOISE_FACTOR * noise[_kind(name)], _WIDEST_TOLERANCE) for name in errors}
        excess = {name: error / limits[name] for name, error in errors.items()}
        wrong = sorted((name for name in errors if excess[name] > 1), key=excess.__getitem__, reverse=True)
        if not wrong or attempt == _NUDGES:
            break
        # Rounding flips a ReLU here and there, and some models magnify that.
        moved = _worst(_errors(expected, nudged(_NUDGE, attempt).expected))
        noise |= {kind: max(noise[kind], error) for kind, error in moved.items()}
    return Verdict(errors, wrong, limits[wrong[0]] if wrong else 0)


def compare(task: Task, state: ModuleState, file: ModelFile, path: Path, samples: int) -> dict[str, float]:
    """The worst error of each kind of result."""
    compute = functools.partial(
        reference.compute, task, state, file, task.batch(samples), file.description["graphs"], True
    )
    eager = compute()
    _refuse_non_finite(eager.expected)
    verdict = judge(eager.expected, probe(path, eager.given), compute)
    if not verdict.wrong:
        return _worst(verdict.errors)
    name, *others = verdict.wrong
    if verdict.is_chaotic:
        raise CaptureError(
            f"the model cannot be checked on a batch of {samples}: Tutti's {name} differs by "
            f"{verdict.errors[name]:.0%}, but rounding alone moves PyTorch's own results by more than 6%. Give an "
            "example with more samples, so that a batch norm has more values to work on"
        )
    raise CaptureError(
        f"Tutti and PyTorch disagree on a batch of {samples}, so no file is written. The relative error of {name} is "
        f"{verdict.errors[name]:.1e}, where {verdict.limit:.1e} is allowed"
        + (f". {len(others)} more are wrong, such as {', '.join(others[:3])}" if others else "")
    )

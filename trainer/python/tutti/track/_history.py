"""An output folder's settings and metrics, in the form that trackers take."""

import hashlib
import json
import math
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, NamedTuple

import yaml

Event = dict[str, Any]
Status = Literal["running", "finished", "interrupted", "failed"]

TRAINING = {"averaged_score": "loss", "losses": "loss", "lr": "learning_rate"}
TRAINING |= {key: key for key in ("gradient_norm", "update_norm", "drift", "loss_scale")}
TIMES = ("iteration_ms", "etl_ms", "compute_ms", "sync_ms", "wait_ms")
VALIDATION_MAPS = {"losses": "validation/loss", "metrics": "validation"}
NO_SCORES = ("iteration", "epoch", "samples")
# A job rewrites its lock every second.
SECONDS_OF_SILENCE = 60


class Row(NamedTuple):
    step: int
    values: dict[str, float]


def _numbers(name: str, value: object) -> Iterator[tuple[str, float]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _numbers(f"{name}/{key}", item)
    elif isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value):
        yield name, value


def _leaves(name: str, value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _leaves(f"{name}.{key}" if name else str(key), item)
    else:
        yield (
            name,
            value if isinstance(value, str | int | float) else json.dumps(value, ensure_ascii=False, default=str),
        )


def settings_of(folder: Path) -> dict[str, object]:
    """By the keys that `--set` takes."""
    return dict(_leaves("", yaml.safe_load((folder / "run.yaml").read_text("utf-8", "replace"))))


def _lines(folder: Path, start: int = 0) -> Iterator[bytes]:
    """Only whole ones, since a running job may be in the middle of the last."""
    try:
        with open(folder / "metrics" / "rank-0.jsonl", "rb") as file:
            file.seek(start)
            yield from (line for line in file if line.endswith(b"\n"))
    except (FileNotFoundError, NotADirectoryError):
        return


def _parsed(line: bytes) -> Event:
    """Empty for a damaged line."""
    try:
        event = json.loads(line)
    except ValueError:
        return {}
    is_whole = isinstance(event, dict) and (event.get("event") == "start" or isinstance(event.get("iteration"), int))
    return event if is_whole else {}


def identity_of(folder: Path) -> str | None:
    """The same after a resume or a move, and new after --overwrite: it goes by the first times that were measured."""
    for line in _lines(folder):
        if _parsed(line).get("event") in ("iteration", "end"):
            return hashlib.sha256(line).hexdigest()[:16]
    return None


def _is_held(folder: Path) -> bool:
    try:
        return time.time() - (folder / ".lock").stat().st_mtime < SECONDS_OF_SILENCE
    except OSError:
        return False


class History:
    """Reads a growing metrics file. A row has the means over `every` iterations, or up to a validation."""

    def __init__(self, folder: Path, every: int) -> None:
        self.folder = folder
        self.every = every
        self.status: Status = "running"
        self._rewind()

    def _rewind(self) -> None:
        self._offset = 0
        self._last_line = b""
        self._start: Event = {}
        self._ending: str | None = None
        self._step = self._step_of_last_row = 0
        self._gathered: dict[str, list[float]] = defaultdict(list)
        self._latest: dict[str, float] = {}
        self._has_validated = False

    def new_rows(self) -> Iterator[Row]:
        """After a resumed job has cut the file back, these are all rows again."""
        is_held = _is_held(self.folder)  # first, so that a job which ends meanwhile does not seem to have died
        if self._last_line and next(_lines(self.folder, self._offset - len(self._last_line)), b"") != self._last_line:
            self._rewind()
        for line in _lines(self.folder, self._offset):
            self._offset += len(line)
            self._last_line = line
            yield from self._take(_parsed(line))
        if self._ending:
            self.status = "interrupted" if self._ending == "interrupted" else "finished"
        else:
            self.status = "running" if is_held else "failed"
        if self.status != "running":
            yield from self._close_row()

    def _take(self, event: Event) -> Iterator[Row]:
        kind = event.get("event")
        if kind == "start":
            self._start, self._ending = event, None
        if kind == "end":
            self._ending = event.get("status")
        if kind not in ("iteration", "validation"):
            return
        # Not before the next step, since a validation may still follow, and a tracker takes each step once.
        is_due = self._has_validated or self._step // self.every > self._step_of_last_row // self.every
        if is_due and event["iteration"] > self._step:
            yield from self._close_row()
        self._step = event["iteration"]
        self._latest.update(_numbers("epoch", event.get("epoch")))
        if kind == "validation":
            self._take_validation(event)
        else:
            self._take_iteration(event)

    def _take_iteration(self, event: Event) -> None:
        fields = [(f"train/{name}", event.get(key)) for key, name in TRAINING.items()]
        fields += [(f"speed/{key}", event.get(f"mean_{key}", event.get(key))) for key in TIMES]
        for field in fields:
            for name, value in _numbers(*field):
                self._gathered[name].append(value)

    def _take_validation(self, event: Event) -> None:
        self._has_validated = True
        for key, value in event.items():
            if key not in NO_SCORES:
                self._latest.update(_numbers(VALIDATION_MAPS.get(key, f"validation/{key}"), value))

    def _samples_until(self, step: int) -> int:
        """An epoch's last batch may be smaller."""
        samples, batch = self._start.get("train_samples", 1), self._start.get("batch_size", 1)
        epochs, batches = divmod(step, math.ceil(samples / batch))
        return int(epochs * samples + batches * batch)

    def _close_row(self) -> Iterator[Row]:
        values = {name: fmean(some) for name, some in self._gathered.items()} | self._latest
        step, before = self._step, self._step_of_last_row
        if self._start and step > before and values.get("speed/iteration_ms"):
            seconds = (step - before) * values["speed/iteration_ms"] / 1000
            values["speed/samples_per_second"] = (self._samples_until(step) - self._samples_until(before)) / seconds
        self._gathered.clear()
        self._latest, self._has_validated, self._step_of_last_row = {}, False, step
        if values:
            yield Row(step, values)

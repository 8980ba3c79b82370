"""Hands files, or arrays in memory, to `tutti predict` and `tutti evaluate`."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import h5py
import numpy as np
from numpy.typing import ArrayLike

from tutti._settings import PathLike, set_flags

Samples: TypeAlias = PathLike | Sequence[PathLike] | ArrayLike | Mapping[str, Any]

# An array holds samples as the model takes them, so the keys that say how the run's files store them do not apply.
STORAGE_KEYS = ("field", "sample_axis", "dimensions", "steps", "step_axis", "constant", "select", "transpose")


def _files_in(data: Any) -> list[str]:
    entries = data if isinstance(data, list | tuple) else [data]
    is_files = all(isinstance(entry, str | os.PathLike) for entry in entries)
    return [os.fsdecode(entry) for entry in entries] if is_files else []


def _as_array(name: str, values: Any) -> Any:
    if hasattr(values, "detach"):  # a tensor, which may be on a GPU, or of a type that NumPy lacks
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() and values.element_size() < 4 else values
    array = np.asarray(values)
    if array.ndim == 0 or len(array) == 0 or array.dtype.kind not in "biufSU":
        raise TypeError(f"'{name}' must be files, or an array with at least one sample on its first axis")
    return array.astype(h5py.string_dtype()) if array.dtype.kind == "U" else array


def _field_keys(run_file: Mapping[str, Any]) -> dict[str, str]:
    data = run_file["data"]
    if "fields" in data:
        return {name: f"data.fields.{name}" for name in data["fields"]}
    return {name: f"data.{name}" for name in ("input", "target") if name in data}


def _inputs(run_file: Mapping[str, Any], folder: Path) -> list[str]:
    if isinstance(run_file["model"], Mapping):
        from safetensors import safe_open

        with safe_open(folder / "model.tutti", "numpy") as file:
            return list(json.loads(file.metadata()["graph"])["inputs"])
    losses = run_file.get("losses") or [run_file["loss"]]
    taken = {name for loss in losses for name in (loss.get("target", "target"), loss.get("sample_weight"))}
    fields = list(_field_keys(run_file))
    return [name for name in fields if name not in taken] or fields


def data_flags(data: Samples, run_file: Mapping[str, Any], folder: Path, array_file: Path) -> list[str]:
    """Writes the arrays, if there are any, to `array_file`."""
    if files := _files_in(data):
        return [f"--data={file}" for file in files]
    if not isinstance(data, Mapping):
        inputs = _inputs(run_file, folder)
        if len(inputs) != 1:
            raise ValueError(f"the model takes the fields {', '.join(inputs)}, so give a dict with each of them")
        data = {inputs[0]: data}

    keys = _field_keys(run_file)
    # A batch may hold more than the run uses. Tutti names any field that it lacks.
    used = {name: values for name, values in data.items() if name in keys}
    if not used:
        raise ValueError(f"data has none of the run's fields, which are: {', '.join(keys)}")
    flags = []
    for name, values in used.items():
        files = _files_in(values)
        if not files:
            with h5py.File(array_file, "a") as file:
                file[name] = _as_array(name, values)
            settings = dict.fromkeys(STORAGE_KEYS) | {"dataset": name, "samples": "rows"}
            flags += set_flags({f"{keys[name]}.{key}": value for key, value in settings.items()})
        flags += [f"--data={name}={file}" for file in files or [str(array_file)]]
    return flags

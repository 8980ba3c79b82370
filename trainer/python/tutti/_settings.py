"""Writes Python's values as a run file or as `--set` flags."""

import json
import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

PathLike = str | os.PathLike[str]
Settings = Mapping[str, Any]


def _plain(value: object, key: str) -> object:
    if isinstance(value, float | np.floating) and not math.isfinite(value):
        return str(value)  # as a run file spells it
    if isinstance(value, np.floating):
        return float(str(value))  # or float32's 0.1 would become 0.10000000149
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, np.ndarray) and value.ndim == 0:
        return _plain(value[()], key)
    if isinstance(value, Mapping):
        return {_plain(name, key): _plain(item, f"{key}.{name}") for name, item in value.items()}
    if isinstance(value, list | tuple | range | np.ndarray):
        return [_plain(item, f"{key}.{index}") for index, item in enumerate(value)]
    raise TypeError(
        f"{key.lstrip('.')} is a {type(value).__name__}. A run file holds texts, numbers, paths, lists and dicts"
    )


def as_yaml(value: object, key: str = "") -> str:
    """JSON is YAML in which every text has quotes, so "null" or "007" stays what it is."""
    return json.dumps(_plain(value, key), ensure_ascii=False)


def set_flags(settings: Settings | None) -> list[str]:
    return [f"--set={key}={as_yaml(value, key)}" for key, value in (settings or {}).items()]


def as_argument(path: PathLike) -> str:
    text = os.fsdecode(path)
    return f"./{text}" if text.startswith("-") or text == ":" else text

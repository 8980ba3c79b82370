"""Finds the counters, growing lists and random generators that the user's code can reach."""

import collections
import contextlib
import functools
import itertools
import logging
import random
import sysconfig
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy
from torch import Tensor, nn

_DEEPEST, _MOST_ITEMS, _LARGEST_ARRAY = 8, 1000, 64
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_OF_EVERY_MODULE = frozenset(vars(nn.Module()))
_OPAQUE = (str, bytes, type(None), types.ModuleType, logging.Logger, Tensor, numpy.ndarray)
_CONTAINERS = (list, tuple, collections.deque, set, frozenset, dict)


def snapshot(roots: dict[str, object], varies: Callable[[Tensor], bool]) -> dict[str, object]:
    """By the path that leads to each. Tensors that vary with the batch are left out, since the tracer follows those."""
    found: dict[str, object] = {}
    seen: dict[int, object] = {}  # It holds on to the objects, so that no other gets their id.
    queue = collections.deque((path, root, 0) for path, root in roots.items())
    while queue:
        path, value, depth = queue.popleft()
        state = _state_of(value, varies)
        if state is not None:
            found[path] = state
        if depth < _DEEPEST and not isinstance(value, _OPAQUE) and id(value) not in seen:
            seen[id(value)] = value
            queue += ((f"{path}.{key}".lstrip("."), item, depth + 1) for key, item in _members(value))
    return found


def _state_of(value: Any, varies: Callable[[Tensor], bool]) -> object:
    if isinstance(value, int | float | numpy.number | itertools.count):
        return repr(value)
    if isinstance(value, _CONTAINERS):
        return len(value)
    if isinstance(value, numpy.ndarray):
        return value.tobytes() if value.size <= _LARGEST_ARRAY else None
    if type(value) is Tensor and value.is_cpu and not value.is_sparse and value.numel() <= _LARGEST_ARRAY:
        return None if varies(value) else repr(value.detach().to_dense().tolist())
    if isinstance(value, random.SystemRandom):
        return value.random()
    if isinstance(value, random.Random):
        return value.getstate()
    if isinstance(value, numpy.random.RandomState):
        return [part.tobytes() if isinstance(part, numpy.ndarray) else part for part in value.get_state()]
    return repr(value.bit_generator.state) if isinstance(value, numpy.random.Generator) else None


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def _members(value: Any) -> Iterator[tuple[object, object]]:
    if isinstance(value, _CONTAINERS):
        yield from itertools.islice(value.items() if isinstance(value, dict) else enumerate(value), _MOST_ITEMS)
    elif isinstance(value, types.MethodType):
        yield from (("self", value.__self__), ("function", value.__func__))
    elif isinstance(value, functools.partial):
        yield from (("func", value.func), ("args", value.args), ("keywords", value.keywords))
    elif isinstance(value, types.FunctionType):
        yield from _reached_by(value)
    elif isinstance(value, type):
        if any(map(_is_users_function, vars(value).values())):
            yield from (*vars(value).items(), ("bases", value.__bases__))
    elif isinstance(attributes := getattr(value, "__dict__", None), dict):
        skipped = _OF_EVERY_MODULE if isinstance(value, nn.Module) else ()
        yield from ((key, item) for key, item in list(attributes.items()) if key not in skipped)
        yield from attributes.get("_modules", {}).items() if isinstance(value, nn.Module) else ()
        yield type(value).__name__, type(value)


def _is_users_function(value: object) -> bool:
    return isinstance(value, types.FunctionType) and not value.__code__.co_filename.startswith(_INSTALLED)


def _reached_by(function: types.FunctionType) -> Iterator[tuple[object, object]]:
    yield from vars(function).items()
    if _is_users_function(function):
        yield from (("defaults", function.__defaults__), ("keyword_defaults", function.__kwdefaults__))
        yield from ((name, function.__globals__.get(name)) for name in _names_in(function.__code__))
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # The variable may have no value yet.
                yield name, cell.cell_contents

"""What stands in the way of a capture, and where in the user's code it is."""

import linecache
import os
import sys
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from types import FrameType
from typing import NamedTuple

import torch

from ..errors import CaptureError

_OWN_FOLDER = os.path.dirname(__file__) + os.sep
_LIBRARY_FOLDERS = (os.path.dirname(torch.__file__) + os.sep, _OWN_FOLDER)
_PLACES_SHOWN = 5


class Place(NamedTuple):
    module: str = ""
    file: str = ""
    line: int = 0

    def __str__(self) -> str:
        parts = [f"in {self.module}"] if self.module else []
        if self.file:
            source = linecache.getline(self.file, self.line).strip()
            parts.append(f"at {self.file}:{self.line}" + (f": {source}" if source else ""))
        return ", ".join(parts)


NOWHERE = Place()
CURRENT_PLACE = ContextVar("place", default=NOWHERE)


class Problem(NamedTuple):
    text: str
    place: Place = NOWHERE


class Unsupported(Exception):
    """An op has no equal in the model file. The text, if any, says why."""


def call_user_code(function: object, *args: object) -> object:
    """Every call into the user's code goes through here, which marks where its part of the stack ends."""
    assert callable(function)
    return function(*args)


def calling_frames() -> Iterator[FrameType]:
    """The frames of the user's code and of PyTorch that led here, innermost first."""
    frame = sys._getframe().f_back
    while frame is not None and frame.f_code is not call_user_code.__code__:
        if not frame.f_code.co_filename.startswith(_OWN_FOLDER):
            yield frame
        frame = frame.f_back


def is_user_code(frame: FrameType) -> bool:
    return not frame.f_code.co_filename.startswith(_LIBRARY_FOLDERS)


def place_of_caller(module: str) -> Place:
    for frame in calling_frames():
        if is_user_code(frame):
            return Place(module, frame.f_code.co_filename, frame.f_lineno)
    return Place(module)


def refuse(problems: Iterable[Problem]) -> None:
    """Raises one error that lists all the problems, if there are any. Each source line is named once."""
    grouped: dict[str, dict[object, Place]] = {}
    for text, place in problems:
        grouped.setdefault(text, {}).setdefault((place.file, place.line) if place.file else place, place)
    if not grouped:
        return
    lines = ["the model cannot be captured:"]
    for text, by_line in grouped.items():
        places = [place for place in by_line.values() if place != NOWHERE]
        lines += [f"- {text}", *(f"    {place}" for place in places[:_PLACES_SHOWN])]
        if len(places) > _PLACES_SHOWN:
            lines.append(f"    and in {len(places) - _PLACES_SHOWN} more places")
    raise CaptureError("\n".join(lines))

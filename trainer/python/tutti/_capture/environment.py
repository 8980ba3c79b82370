"""PyTorch's and Python's global settings during a capture."""

import contextlib
import random
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any
from unittest import mock

import numpy
import torch
import torch.utils.checkpoint

from .problems import NOWHERE, Place, is_user_code


@contextlib.contextmanager
def plain_pytorch() -> Iterator[None]:
    """Eager, with gradients, and without choices that depend on the sizes. The random generators are restored."""
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(numpy.random.set_state, numpy.random.get_state())
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        torch.default_generator.manual_seed(0)
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        stack.enter_context(torch.autocast("cpu", enabled=False))
        stack.enter_context(torch.jit.optimized_execution(False))
        stack.enter_context(torch.backends.opt_einsum.flags(enabled=False))
        if "torch._dynamo" in sys.modules and hasattr(torch.compiler, "set_stance"):
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(mock.patch.object(torch.distributions.Distribution, "_validate_args", False))
        # This kind of checkpoint hides its part from autograd, and only saves memory.
        direct = staticmethod(lambda function, preserve_rng_state, *args: function(*args))
        stack.enter_context(mock.patch.object(torch.utils.checkpoint.CheckpointFunction, "apply", direct))
        yield


def announced_tracing(announced: bool) -> contextlib.AbstractContextManager[Any]:
    """Libraries skip their shortcuts that depend on the data if they hear that a compiler is at work."""
    return mock.patch.object(torch.compiler, "is_compiling", lambda: announced and is_user_code(sys._getframe(1)))


def python_generators() -> tuple[object, ...]:
    _, keys, *position = numpy.random.get_state()
    return random.getstate(), keys.tobytes(), position


def place_of_python_draw(run: Callable[[], object]) -> Place:
    """Runs the code line by line, to find where a global generator first moves."""
    before, last, found = python_generators(), NOWHERE, NOWHERE

    def step(frame: FrameType, event: str, argument: object) -> Any:
        nonlocal last, found
        if found != NOWHERE or not is_user_code(frame) or frame.f_globals.get("__name__") == "random":
            return None
        if python_generators() != before:
            found = last
        last = Place("", frame.f_code.co_filename, frame.f_lineno)
        return step

    previous = sys.gettrace()
    sys.settrace(step)
    try:
        run()
    finally:
        sys.settrace(previous)
    return found

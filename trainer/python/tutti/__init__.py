"""Capture a PyTorch model, train it with Tutti, and load the weights back. See docs/pytorch.md."""

import importlib
from typing import TYPE_CHECKING

from tutti.errors import CaptureError, Interrupted, ProgramError, TuttiError

__all__ = ["CaptureError", "Interrupted", "Loader", "ProgramError", "Run", "TuttiError", "capture", "train"]

if TYPE_CHECKING:
    from tutti._capture import capture
    from tutti._loader import Loader
    from tutti._run import Run
    from tutti._train import train
else:
    # Each loads on first use. Only `capture` and `Loader` need PyTorch, and the `tutti` command needs not even NumPy.
    _HOMES = {"capture": "tutti._capture", "Loader": "tutti._loader", "Run": "tutti._run", "train": "tutti._train"}

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'tutti' has no attribute '{name}'")
        return getattr(importlib.import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return __all__

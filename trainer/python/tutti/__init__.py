"""Capture a PyTorch model, train it with Tutti, and load the weights back. See docs/pytorch.md."""

from typing import TYPE_CHECKING

from tutti.errors import CaptureError, ProgramError, TuttiError

__all__ = ["CaptureError", "ProgramError", "TuttiError", "capture"]

if TYPE_CHECKING:
    from tutti._capture import capture
else:

    def __getattr__(name: str) -> object:
        # PyTorch takes seconds to import, and nothing but capturing needs it.
        if name != "capture":
            raise AttributeError(f"module 'tutti' has no attribute '{name}'")
        from tutti._capture import capture

        return capture

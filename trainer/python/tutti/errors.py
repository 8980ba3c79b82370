"""What the package raises."""


class TuttiError(RuntimeError):
    """Tutti refused or failed. The text is its own message."""


class CaptureError(TuttiError):
    """The model or its loss cannot be captured faithfully."""


class ProgramError(TuttiError):
    """The program ended with an error. `status` is 2 for bad input, and 1 for most else."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


class Interrupted(ProgramError):
    """A time limit or a signal stopped training with a checkpoint. The same call resumes it."""

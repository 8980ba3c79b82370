"""Tracking during `tutti.train`. A process of its own reads the folder, so training never waits for a tracker."""

import contextlib
import os
import shlex
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from tutti.errors import TuttiError
from tutti.track._history import identity_of
from tutti.track._mirror import SECONDS_BETWEEN_LOOKS, Mirror, warn
from tutti.track._trackers import fail_quickly

SECONDS_TO_CATCH_UP = 30.0


@contextlib.contextmanager
def tracking(trackers: Sequence[str], folder: Path, *, overwrite: bool) -> Iterator[None]:
    replaced = (overwrite and identity_of(folder)) or ""
    with contextlib.ExitStack() as stack:
        followers = [
            stack.enter_context(
                subprocess.Popen(
                    [sys.executable, "-m", __name__, tracker, str(folder), replaced, str(SECONDS_TO_CATCH_UP)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                    start_new_session=True,  # it outlasts Ctrl-C, to send how the run ended
                )
            )
            for tracker in trackers
        ]
        for follower in followers:  # all are told before any is waited for
            assert follower.stdin is not None
            stack.callback(follower.stdin.close)
        yield


def _follow(tracker: str, folder: Path, replaced: str, seconds: float) -> None:
    """Until its input closes, as it also does if the parent is killed."""
    has_ended = threading.Event()
    remedy = f"To catch up, run: python -m tutti.track {tracker} {shlex.quote(str(folder))}"

    def limit_time() -> None:
        os.read(sys.stdin.fileno(), 1)
        has_ended.set()
        time.sleep(seconds)
        warn(f"{tracker} has not taken the whole run within {seconds:g} s of its end. {remedy}")
        os._exit(1)

    def has_begun() -> bool:
        return identity_of(folder) != replaced

    threading.Thread(target=limit_time, daemon=True).start()
    fail_quickly()
    mirror = Mirror(tracker, folder)
    while not has_ended.wait(SECONDS_BETWEEN_LOOKS):
        if has_begun():
            mirror.try_update()
    try:
        if has_begun():
            mirror.update(close=True)
    except TuttiError as error:
        warn(f"{error}. {remedy}")


if __name__ == "__main__":
    os.nice(10)
    _follow(sys.argv[1], Path(sys.argv[2]), sys.argv[3], float(sys.argv[4]))

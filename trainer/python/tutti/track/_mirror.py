"""Keeps a tracker's run level with an output folder."""

import contextlib
import itertools
import math
import os
import sys
import time
from pathlib import Path

from tutti.errors import TuttiError
from tutti.track._history import History, Status, identity_of, settings_of
from tutti.track._trackers import Tracker, tracker_named

ROWS_AT_ONCE = 500
SECONDS_BETWEEN_LOOKS = 2
SECONDS_BETWEEN_ATTEMPTS = 30


def warn(text: object) -> None:
    print(f"tutti: warning: {text}", file=sys.stderr, flush=True)


def require_run(folder: Path) -> None:
    if not (folder / "run.yaml").is_file():
        raise TuttiError(f"'{folder}' is not the output folder of a run: it has no run.yaml")
    if identity_of(folder) is None:
        raise TuttiError(f"the run in '{folder}' has no iteration in its metrics yet")


class Mirror:
    """The tracker knows how far it has got, so nothing is written to the folder, and any failure can be made up for."""

    def __init__(self, tracker: str, folder: Path) -> None:
        self.name = tracker
        self.kind = tracker_named(tracker)
        self.folder = folder
        self.identity: str | None = None
        self.opened: tuple[Tracker, History] | None = None
        self.failed_at = -math.inf

    @property
    def status(self) -> Status | None:
        return self.opened[1].status if self.opened else None

    def update(self, *, close: bool = False) -> None:
        """Sends what is new."""
        try:
            self._send()
            if close:
                self._close()
        except Exception as error:  # the clients raise all kinds
            with contextlib.suppress(Exception):
                self._close("running")
            raise TuttiError(f"cannot send '{self.folder}' to {self.name}: {error}") from error

    def try_update(self) -> None:
        """Warns of the first failure, and then tries only now and then."""
        if time.monotonic() - self.failed_at < SECONDS_BETWEEN_ATTEMPTS:
            return
        try:
            self.update()
        except TuttiError as error:
            if self.failed_at == -math.inf:
                warn(f"{error}. Trying again every {SECONDS_BETWEEN_ATTEMPTS} s")
            self.failed_at = time.monotonic()

    def _close(self, status: Status | None = None) -> None:
        opened, self.opened = self.opened, None
        if opened:
            opened[0].close(status or opened[1].status)

    def _send(self) -> None:
        identity = identity_of(self.folder)
        if identity != self.identity:
            self._close("interrupted" if self.status == "running" else None)
        self.identity = identity
        if identity is None:
            return
        if not self.opened:
            settings = settings_of(self.folder)
            name = os.fsencode(os.path.basename(os.path.abspath(self.folder))).decode(errors="replace")
            history = History(self.folder, int(str(settings.get("log.every", 100))))
            self.opened = self.kind(identity, name, settings), history
        tracker, history = self.opened
        unsent = (row for row in history.new_rows() if row.step > tracker.sent)
        while rows := list(itertools.islice(unsent, ROWS_AT_ONCE)):
            tracker.log(rows)
            tracker.sent = rows[-1].step

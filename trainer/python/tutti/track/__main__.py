"""`python -m tutti.track`."""

import argparse
import sys
import time
from pathlib import Path

from tutti.errors import TuttiError
from tutti.track._history import identity_of
from tutti.track._mirror import SECONDS_BETWEEN_LOOKS, Mirror, require_run
from tutti.track._trackers import TRACKERS, fail_quickly


def _finish(mirror: Mirror) -> None:
    mirror.update(close=True)
    print(f"sent '{mirror.folder}' to {mirror.name}", flush=True)


def _follow(mirrors: list[Mirror]) -> None:
    for mirror in mirrors:
        if identity_of(mirror.folder) is None:
            print(f"waiting for a run in '{mirror.folder}'", flush=True)
    while mirrors:
        for mirror in list(mirrors):
            mirror.try_update()
            if mirror.status in ("finished", "failed"):  # an interrupted job may be requeued
                _finish(mirror)
                mirrors.remove(mirror)
        if mirrors:
            time.sleep(SECONDS_BETWEEN_LOOKS)


def main() -> int:
    parser = argparse.ArgumentParser("python -m tutti.track", description="Send runs to MLflow or Weights & Biases.")
    parser.add_argument("tracker", choices=list(TRACKERS))
    parser.add_argument("folders", nargs="+", type=Path, metavar="OUTPUT", help="a run's output folder")
    parser.add_argument("--follow", action="store_true", help="go on until each run has finished or failed")
    arguments = parser.parse_args()
    fail_quickly()
    status = 2
    try:
        mirrors = [Mirror(arguments.tracker, folder) for folder in arguments.folders]
        for folder in [] if arguments.follow else arguments.folders:
            require_run(folder)
        status = 1
        if arguments.follow:
            _follow(mirrors)
        else:
            for mirror in mirrors:
                _finish(mirror)
    except TuttiError as error:
        print(f"tutti: error: {error}", file=sys.stderr)
        return status
    except KeyboardInterrupt:
        return 130
    return 0


sys.exit(main())

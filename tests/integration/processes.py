"""Watches processes from outside."""

import time
from pathlib import Path

import pytest


def state_of(pid):
    """The letter that ps shows, or None."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[0]
    except OSError:
        return None


def is_gone(pid):
    return state_of(pid) in (None, "Z")


def wait_until(condition, seconds=20, explain=lambda: ""):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            pytest.fail(f"still waiting after {seconds} s\n{explain()}")
        time.sleep(0.1)
    return value

"""Runs steps, each within its own time limit and all within one budget, and keeps what became of them."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event

GRACE_SECONDS = 2
POLL_SECONDS = 0.05
SHORTEST_STEP_SECONDS = 3


class StepFailedError(Exception):
    """The step ran, and its result is wrong."""


@dataclass(frozen=True)
class Step:
    name: str
    log: str
    limit: float
    command: list[str]
    # Given the output after a status of 0, returns a note or raises StepFailedError.
    verify: Callable[[str], str] = lambda _: ""
    skip_because: str = ""
    # If it fails, the later steps would only fail the same way.
    is_basic: bool = False


# Steps that run at the same time.
Group = list[Step]


@dataclass(frozen=True)
class Outcome:
    name: str
    result: str
    seconds: float
    note: str

    @property
    def failed(self) -> bool:
        return self.result == "failed"


def stop(process: "subprocess.Popen[bytes]") -> None:
    """Ends the step's whole session, since mpirun gives each rank a process group of its own."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with contextlib.suppress(OSError):
                if os.getsid(pid) == process.pid:
                    os.kill(pid, number)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)


def execute(command: list[str], limit: float, folder: Path, cancelled: Event) -> tuple[int | None, str]:
    """The status, or None at the time limit, and the output."""
    with tempfile.TemporaryFile(dir=folder) as file:
        process = subprocess.Popen(
            command, cwd=folder, stdin=subprocess.DEVNULL, stdout=file, stderr=file, start_new_session=True
        )
        deadline = time.monotonic() + limit
        while (status := process.poll()) is None and time.monotonic() < deadline and not cancelled.wait(POLL_SECONDS):
            pass
        stop(process)
        file.seek(0)
        return status, file.read().decode(errors="replace")


def complaint(output: str) -> str:
    lines = [line.strip() for line in output.splitlines() if re.search(r"\w", line)] or ["no output"]
    return next((line for line in lines if re.search(r"(error|Error): |ERROR SUMMARY", line)), lines[-1])[:200]


@dataclass(frozen=True)
class Runner:
    deadline: float
    logs: Path
    scratch: Path
    cancelled: Event = field(default_factory=Event)

    def run_group(self, group: Group) -> list[Outcome]:
        with ThreadPoolExecutor(len(group)) as pool:
            try:
                return list(pool.map(self.run, group))
            except BaseException:  # A signal: each step stops its processes, and logs what they printed.
                self.cancelled.set()
                raise

    def run(self, step: Step) -> Outcome:
        start = time.monotonic()
        try:
            result, note = self.attempt(step, min(step.limit, self.deadline - start))
        except StepFailedError as error:
            result, note = "failed", str(error)
        except Exception as error:  # Whatever went wrong, the later steps must run.
            result, note = "failed", repr(error)
        return Outcome(step.name, result, time.monotonic() - start, note)

    def attempt(self, step: Step, limit: float) -> tuple[str, str]:
        if step.skip_because:
            return "skipped", step.skip_because
        if limit < SHORTEST_STEP_SECONDS:
            return "skipped", "out of time"
        status, output = execute(step.command, limit, self.scratch, self.cancelled)
        with (self.logs / step.log).open("ab", buffering=0) as log:
            log.write(f"\n# {step.name}\n$ {shlex.join(step.command)}\n{output}".encode())
        if status is None and limit < step.limit:
            return "skipped", "out of time, and stopped unfinished"
        if status is None:
            return "failed", f"stopped at its limit of {limit:.0f} s"
        if status != 0:
            return "failed", f"status {status}: {complaint(output)}"
        return "passed", step.verify(output)

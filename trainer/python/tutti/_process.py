"""Runs the program, passes on what it prints, and stops it in good order."""

import codecs
import contextlib
import functools
import os
import selectors
import signal
import subprocess
import sys
import time
import tty
from collections.abc import Callable, Sequence

from tutti._placement import Placement
from tutti._program import environment
from tutti.errors import Interrupted, ProgramError

ERROR_PREFIXES = ("tutti: error: ", "tutti-mpirun: error: ")
INTERRUPTED = 75
ERASE_LINE = "\r\033[K"
STOPPING = "\nStopping with a checkpoint. Interrupt again to end at once."
# Some senders signal a process and then its group.
SECONDS_BETWEEN_INTERRUPTS = 0.2

Reader = Callable[[str], object]


def _in_notebook() -> bool:
    return type(sys.stdout).__module__.startswith("ipykernel")


def shows_bar() -> bool:
    return _in_notebook() or (sys.stdout is not None and sys.stdout.isatty())


def show(text: str) -> None:
    if _in_notebook():  # which knows no code to erase a line
        text = text.replace(ERASE_LINE, f"\r{' ' * 80}\r")
    print(text, end="", flush=True)


@functools.cache
def _tied_to_parent() -> list[str]:
    """If Python is killed, as when a notebook restarts, the job checkpoints and ends too."""
    words = ["setpriv", "--pdeathsig", "TERM"]
    with contextlib.suppress(OSError):
        if subprocess.run([*words, "true"], capture_output=True, check=False).returncode == 0:
            return words
    return []


class Problems:
    """Passes warnings on, and keeps the error for the exception."""

    def __init__(self) -> None:
        self.unfinished = ""
        self.last_lines: list[str] = []
        self.has_error = False

    def read(self, text: str) -> None:
        *lines, self.unfinished = (self.unfinished + text).split("\n")
        for line in lines:
            prefix = next((prefix for prefix in ERROR_PREFIXES if line.startswith(prefix)), "")
            if prefix and not self.has_error:
                self.last_lines, self.has_error = [], True
            self.last_lines.append(line.removeprefix(prefix))
            if not self.has_error:
                del self.last_lines[:-20]
                print(line, file=sys.stderr, flush=True)

    def error(self, status: int) -> ProgramError:
        text = "\n".join([*self.last_lines, self.unfinished]).strip()
        if self.has_error:
            return ProgramError(text, status)
        if status == INTERRUPTED:
            return Interrupted("training stopped early with a checkpoint. The same call resumes it", status)
        cause = f"by a signal ({signal.strsignal(-status)})" if status < 0 else f"with status {status}"
        return ProgramError(f"tutti ended {cause}\n{text}".strip(), status)


class _Job:
    def __init__(self, process: subprocess.Popen[bytes], stops: Sequence[int]) -> None:
        self.process = process
        self.stops = stops
        self.streams = selectors.PollSelector()

    def listen(self, stream: int, reader: Reader) -> None:
        self.streams.register(stream, selectors.EVENT_READ, (codecs.getincrementaldecoder("utf-8")("replace"), reader))

    def relay(self, *, aloud: bool) -> None:
        while self.streams.get_map():
            has_ended = self.process.poll() is not None
            ready = self.streams.select(timeout=1)
            if has_ended and not ready:  # a lingering ssh may hold the streams open
                break
            for key, _ in ready:
                try:
                    data = os.read(key.fd, 1 << 16)
                except OSError:  # how a pseudo-terminal ends
                    data = b""
                decoder, reader = key.data
                if not data:
                    self.streams.unregister(key.fd)
                elif aloud:
                    reader(decoder.decode(data))
        self.process.wait()

    def finish(self) -> None:
        """Whatever is raised meanwhile waits until the job has ended, so that no rank is left behind."""
        first: BaseException | None = None
        first_at, aloud = 0.0, True
        while True:
            try:
                self.relay(aloud=aloud)
                break
            except BaseException as error:
                aloud = aloud and isinstance(error, KeyboardInterrupt)  # the output itself may have failed
                if first is None:
                    first, first_at = error, time.monotonic()
                    self.process.send_signal(self.stops[0])
                    if aloud and self.stops[0] == signal.SIGUSR1:
                        with contextlib.suppress(OSError, KeyboardInterrupt):
                            print(STOPPING, file=sys.stderr, flush=True)
                elif time.monotonic() - first_at > SECONDS_BETWEEN_INTERRUPTS:
                    self.process.send_signal(self.stops[1])
        if first is not None:
            raise first


def execute(placement: Placement, arguments: Sequence[str], output: Reader, *, bar: bool = False) -> None:
    """Runs `tutti ARGUMENTS`. With `bar`, its output is a terminal, on which it draws one."""
    words = [*_tied_to_parent(), *placement.command(), *arguments]
    if arguments[0] == "train":
        stops = (signal.SIGUSR1, signal.SIGQUIT if placement.uses_mpirun else signal.SIGKILL)
    else:
        stops = (signal.SIGTERM, signal.SIGTERM)
    problems = Problems()
    with contextlib.ExitStack() as stack:
        reading, writing = os.openpty() if bar else os.pipe()
        stack.callback(os.close, reading)
        with open(writing, "wb") as stream:
            if bar:
                tty.setraw(writing)
            # In a session of its own, it hears of Ctrl-C only from here.
            process = subprocess.Popen(
                words,
                stdin=subprocess.DEVNULL,
                stdout=stream,
                stderr=subprocess.PIPE,
                env=environment(),
                start_new_session=True,
            )
        assert process.stderr is not None
        stack.callback(process.stderr.close)
        job = _Job(process, stops)
        job.listen(reading, output)
        job.listen(process.stderr.fileno(), problems.read)
        job.finish()
    if process.returncode != 0:
        raise problems.error(process.returncode)

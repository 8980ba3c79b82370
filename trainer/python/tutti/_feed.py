"""Has `tutti feed` write batches into memory that both processes share."""

import collections
import contextlib
import ctypes
import itertools
import json
import mmap
import os
import subprocess
import tempfile
import weakref
from collections.abc import Sequence
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tutti._process import Problems
from tutti._program import environment, program
from tutti.errors import TuttiError

# Their requests must fit in a pipe.
MOST_AHEAD = 64

Slot = tuple[mmap.mmap, int, int]  # a mapping, the offset in it, and the offset in the file


class _Request(NamedTuple):
    ticket: int
    batch: int
    slot: Slot


class _Slots:
    """Places for batches. One is filled again only when nothing refers to its last batch any more."""

    def __init__(self, file: IO[bytes], slot_bytes: int, spare: int) -> None:
        self._file, self._bytes, self._spare = file, slot_bytes, spare
        self._count = 0
        self._unused: list[Slot] = []
        self.returned: list[Slot] = []

    def take(self) -> Slot:
        while len(self.returned) > self._spare:
            self._unused.append(self.returned.pop(0))
            mapping, offset, _ = self._unused[-1]
            mapping.madvise(mmap.MADV_REMOVE, offset, self._bytes)
        if not self.returned and not self._unused:
            # Each mapping holds a descriptor, so they double in size. A page costs nothing until it is written.
            start, more = self._count * self._bytes, max(self._count, self._spare)
            self._count += more
            self._file.truncate(self._count * self._bytes)
            mapping = mmap.mmap(self._file.fileno(), more * self._bytes, offset=start)
            self._unused += [(mapping, offset, start + offset) for offset in range(0, len(mapping), self._bytes)]
        return (self.returned or self._unused).pop()

    def lend(self, slot: Slot) -> NDArray[np.uint8]:
        memory = np.frombuffer(slot[0], np.uint8, self._bytes, slot[1])
        weakref.finalize(memory, self.returned.append, slot)
        return memory


def _file_in_memory() -> IO[bytes]:
    """Unlike /dev/shm, it has no limit of its own. conda's Python lacks os.memfd_create."""
    close_on_exec = 1
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"tutti-batches", close_on_exec)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return open(descriptor, "r+b")


def _end(process: subprocess.Popen[bytes], files: contextlib.ExitStack, owner: int) -> None:
    if os.getpid() == owner:  # and not a fork of it
        process.kill()
        process.wait()
        files.close()


class Feed:
    def __init__(self, arguments: Sequence[str]) -> None:
        files = contextlib.ExitStack()
        shared = files.enter_context(_file_in_memory())
        self._errors = files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        # In a session of its own, it outlasts a Ctrl-C that the caller handles.
        self._process = subprocess.Popen(
            [str(program()), "feed", *arguments, f"--shared-file={shared.fileno()}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            pass_fds=[shared.fileno()],
            env=environment(),
            start_new_session=True,
        )
        assert self._process.stdin is not None and self._process.stdout is not None
        self._answers = files.enter_context(self._process.stdout)
        self._requests = files.enter_context(self._process.stdin)
        self._owner = os.getpid()
        self.close = weakref.finalize(self, _end, self._process, files, self._owner)
        try:
            self.facts: dict[str, Any] = json.loads(self._answer())
        except BaseException:
            self.close()
            raise
        self._ahead = min(self.facts["prefetch"], MOST_AHEAD)
        self._slots = _Slots(shared, self.facts["slot_bytes"], self._ahead + 2)
        self._asked: collections.deque[_Request] = collections.deque()
        self._tickets = itertools.count()

    def _answer(self) -> bytes:
        if line := self._answers.readline():
            return line
        status, problems = self._process.wait(), Problems()
        self._errors.seek(0)
        problems.read(self._errors.read().decode(errors="replace"))
        raise problems.error(status)

    def batch(self, index: int, per_epoch: int) -> dict[str, NDArray[Any]]:
        """Batches count through all epochs, of which the caller takes the first `per_epoch` each."""
        if not self.close.alive:
            raise TuttiError("this Loader has been closed")
        if os.getpid() != self._owner:
            raise TuttiError("a Loader works only in the process that made it. It needs no DataLoader or workers")
        if self._asked and self._asked[0].batch != index:
            # Requests are served in order, so later ones may take these slots at once.
            dropped, self._asked = self._asked, collections.deque()
            self._slots.returned += [request.slot for request in dropped]
        while len(self._asked) <= self._ahead:
            wanted = self._asked[-1].batch + 1 if self._asked else index
            if wanted % self.facts["batches"] >= per_epoch:
                wanted += -wanted % self.facts["batches"]
            request = _Request(next(self._tickets), wanted, self._slots.take())
            with contextlib.suppress(BrokenPipeError):  # the answer tells why
                os.write(self._requests.fileno(), b"%d %d %d\n" % (request.ticket, wanted, request.slot[2]))
            self._asked.append(request)
        # Wherever a Ctrl-C strikes, no answer is taken for another request's.
        ticket, request = -1, self._asked.popleft()
        while ticket != request.ticket:
            ticket, samples = map(int, self._answer().split())
        memory = self._slots.lend(request.slot)
        return {
            field["name"]: np.ndarray((samples, *field["shape"]), field["dtype"], memory, field["offset"])
            for field in self.facts["fields"]
        }

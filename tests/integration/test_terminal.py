"""Progress is a bar on a terminal and plain lines in a log, with or without mpirun."""

import contextlib
import fcntl
import os
import re
import struct
import termios

import pytest

from harness import command
from jobs import WIDE_MLP, classified, job

LAUNCHES = pytest.mark.parametrize("ranks", [1, 2], ids=["alone", "mpirun"])


def prepare(tutti, progress):
    tutti.write_data(*classified(64))
    log = {"every": 250, "progress": progress}
    tutti.write_job(job({"batch_size": 64}, model=WIDE_MLP, train={"iterations": 500}, log=log))


def on_terminal(tutti, ranks, progress="auto", streams=("stdin", "stdout", "stderr"), wrapper=()):
    """What the screen received, and the result with whatever was piped."""
    prepare(tutti, progress)
    reader, terminal = os.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
    words = ["setsid", "--ctty", "--wait", *command("train", "job.yaml", ranks=ranks, wrapper=wrapper)]
    screen = b""
    # One thread: in a session of their own, several would spin for each other whenever the machine is busy.
    with (
        open(reader, "rb", buffering=0) as file,
        tutti.start(words, {"TERM": "xterm", "OMP_NUM_THREADS": "1"}, **dict.fromkeys(streams, terminal)) as process,
    ):
        os.close(terminal)
        # Linux reports the other side's close as an error.
        with contextlib.suppress(OSError):
            while chunk := file.read(65536):
                screen += chunk
        result = tutti.finish(process)
    assert result.status == 0, screen
    # The terminal itself puts a carriage return before each line feed.
    return re.sub("\r+\n", "\n", screen.decode(errors="replace")), result


def has_bar(text):
    return "\r" in text and re.search(r"\r[^\n]*left|left[^\n]*\r", text) is not None


def assert_plain_lines(text):
    assert "progress: iteration 250 of 500" in text
    assert not {"\r", "\x1b"} & set(text)


@LAUNCHES
def test_a_terminal_gets_a_bar(tutti, ranks):
    screen, _ = on_terminal(tutti, ranks)
    assert has_bar(screen), screen
    assert "progress: iteration" not in screen
    assert screen.count("; iteration 250; ") == ranks
    assert "done: 500 iterations" in screen


@LAUNCHES
def test_output_piped_from_a_terminal_gets_lines(tutti, ranks):
    screen, result = on_terminal(tutti, ranks, streams=("stdin", "stderr"))
    assert_plain_lines(result.stdout)
    assert not has_bar(screen), screen


def test_a_wrapper_under_mpirun_does_not_pass_for_a_terminal(tutti):
    _, result = on_terminal(tutti, 2, streams=("stdin", "stderr"), wrapper=["sh", "-c", '"$@"; exit', "sh"])
    assert_plain_lines(result.stdout)


def test_lines_can_be_forced_on_a_terminal(tutti):
    assert_plain_lines(on_terminal(tutti, 1, "lines")[0])


def test_a_bar_can_be_forced_into_a_log(tutti):
    prepare(tutti, "bar")
    assert has_bar(tutti("train", "job.yaml").assert_done().text)

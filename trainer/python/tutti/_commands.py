"""The commands that pip installs. Each replaces Python with the wheel's own program."""

import os
import signal
import sys

from tutti._program import IN_WHEEL, with_own_mpi


def _become(name: str, variables: dict[str, str]) -> None:
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execve(IN_WHEEL / name, [str(IN_WHEEL / name), *sys.argv[1:]], variables)


def tutti() -> None:
    _become("tutti", dict(os.environ))


def tutti_mpirun() -> None:
    _become("tutti-mpirun", with_own_mpi(dict(os.environ)))

"""Finds the programs that belong with this copy of the package."""

import os
import shutil
from pathlib import Path

from tutti.errors import TuttiError

# Not resolved, since a build folder links to the package.
PACKAGE = Path(os.path.abspath(__file__)).parent
IN_WHEEL = PACKAGE / "_native" / "bin"


def _find(name: str, *first: Path) -> Path:
    checkout = PACKAGE.resolve() / "../../.."
    folders = [*first, IN_WHEEL]
    if PACKAGE.is_symlink() and PACKAGE.parent.name == "python":
        folders.append(PACKAGE.parent.parent)  # BUILD/python/tutti
    if PACKAGE.match("tutti/python/tutti"):
        folders.append(PACKAGE.resolve() / "../../../../bin")  # PREFIX/share/tutti/python/tutti
    if (checkout / "launch/tutti-mpirun").is_file():
        folders += [checkout / "build", checkout / "launch"]
    found = shutil.which(name, path=os.pathsep.join([*map(str, folders), *os.get_exec_path()]))
    if found is None:
        raise TuttiError(f"cannot find {name}. Install Tutti's wheel, or build it with launch/build.sh")
    return Path(os.path.abspath(found))


def program() -> Path:
    """$TUTTI, or else the `tutti` that was built or installed with this package, or else the one on the PATH."""
    named = os.environ.get("TUTTI")
    if not named:
        return _find("tutti")
    found = shutil.which(named)
    if found is None:
        raise TuttiError(f"TUTTI is '{named}', which is not a program")
    return Path(os.path.abspath(found))


def launcher() -> Path:
    return _find("tutti-mpirun", program().parent)

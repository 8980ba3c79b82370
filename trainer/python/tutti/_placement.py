"""Chooses the command that starts the ranks. tutti-mpirun binds them to their cores."""

import operator
import os
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from tutti._program import environment, launcher, program
from tutti._settings import PathLike

Ranks = int | Literal["auto"] | None


@dataclass(frozen=True)
class Placement:
    ranks: Ranks = None
    hostfile: PathLike | None = None
    mpirun: str | Sequence[str] = ()

    def __post_init__(self) -> None:
        is_count = hasattr(self.ranks, "__index__") and not isinstance(self.ranks, bool)
        if not (operator.index(self.ranks) > 0 if is_count else self.ranks in (None, "auto")):  # type: ignore[arg-type]
            raise ValueError(f"ranks must be a whole number of at least 1, or 'auto', but is {self.ranks!r}")

    @property
    def may_span_hosts(self) -> bool:
        in_allocation = self.ranks is not None and os.environ.get("SLURM_JOB_NUM_NODES", "1") != "1"
        return in_allocation or self.hostfile is not None or bool(self.mpirun)

    @property
    def uses_mpirun(self) -> bool:
        return self.may_span_hosts or self.ranks not in (None, 1)

    def command(self) -> list[str]:
        if not self.uses_mpirun:
            return [str(program())]
        start = [str(launcher())]
        if self.hostfile is not None:
            start.append(f"--hostfile={os.fsdecode(self.hostfile)}")
        # Also for a Slurm job that asked for its cores as one task, which mpirun counts as one slot.
        options = ["--oversubscribe", *([self.mpirun] if isinstance(self.mpirun, str) else self.mpirun)]
        start += [f"--mpirun={option}" for option in options]
        if self.ranks == "auto":
            trial = [*start, "--gpus=auto", "--dry-run", "devices"]
            if subprocess.run(trial, env=environment(), capture_output=True, check=False).returncode == 0:
                return [*start, "--gpus=auto"]
        return [*start, f"--ranks-per-node={self.ranks or 1}"]

    def scratch_folder(self) -> tempfile.TemporaryDirectory[str]:
        """One that every rank can read. Hosts share the current directory, but seldom /tmp."""
        return tempfile.TemporaryDirectory(prefix="tutti-", dir=os.getcwd() if self.may_span_hosts else None)

"""`tutti.train`."""

import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import yaml

from tutti._placement import Placement, Ranks
from tutti._process import execute, show, shows_bar
from tutti._run import Run
from tutti._settings import PathLike, Settings, as_argument, as_yaml, set_flags
from tutti.errors import ProgramError, TuttiError
from tutti.track._live import tracking
from tutti.track._trackers import tracker_named


def _output_named_in(run_file: bytes) -> str | None:
    """As it is written: PyYAML's own types would turn a folder named 007 into 7."""
    try:
        document = yaml.compose(run_file, yaml.SafeLoader)
    except yaml.YAMLError as error:
        raise TuttiError(
            "training has finished, but PyYAML cannot read the run file to find its output. Use tutti.Run(FOLDER)"
        ) from error
    sections = document.value if isinstance(document, yaml.MappingNode) else []
    return next((node.value for key, node in sections if key.value == "output" and "null" not in node.tag), None)


def _output_folder(path: str, run_file: bytes, changes: Settings | None) -> Path:
    output = changes["output"] if changes and "output" in changes else _output_named_in(run_file)
    return Path("runs", Path(path).stem) if output is None else Path(str(output))


def train(
    run: PathLike | Settings,
    *,
    ranks: Ranks = None,
    set: Settings | None = None,
    overwrite: bool = False,
    resume: bool = False,
    hostfile: PathLike | None = None,
    mpirun: str | Sequence[str] = (),
    quiet: bool = False,
    track: str | Sequence[str] = (),
) -> Run:
    """Trains the run that a run file or a dict describes, or resumes it, and returns its output folder.

    Ctrl-C writes a checkpoint, and then raises KeyboardInterrupt.

    Args:
        ranks: The ranks on each host: this one, or those of `hostfile` or of the Slurm allocation. "auto" is one
            for each GPU, or else up to 8 over the cores. By default, one process uses all of this host's cores.
        set: Changes to the run file, as in `{"optimizer.lr": 0.01}`. None removes a key.
        overwrite: Start again if the output folder holds a run.
        resume: Go on with that run even under changes that alter its result.
        mpirun: More options for mpirun.
        quiet: Show no progress, only warnings.
        track: "mlflow", "wandb" or both, to send the run there while it trains.

    Raises:
        ProgramError: With Tutti's message, if it refuses the run or fails.
        Interrupted: If a time limit or a signal stops the run with a checkpoint.
    """
    placement = Placement(ranks, hostfile, mpirun)
    trackers = [track] if isinstance(track, str) else list(dict.fromkeys(track))
    for tracker in trackers:
        tracker_named(tracker)
    flags = [*set_flags(set), *["--overwrite"] * overwrite, *["--resume"] * resume]
    with contextlib.ExitStack() as stack:
        if isinstance(run, Mapping):
            path = os.path.join(stack.enter_context(placement.scratch_folder()), "run.yaml")
            Path(path).write_bytes(os.fsencode(as_yaml(run)))
        else:
            path = as_argument(run)
        run_file = b""
        with contextlib.suppress(OSError):  # which Tutti will report
            run_file = Path(path).read_bytes()
        if trackers:
            with contextlib.suppress(TuttiError):  # Tutti has the better message for a broken run file
                stack.enter_context(tracking(trackers, _output_folder(path, run_file, set), overwrite=overwrite))
        try:
            execute(placement, ["train", path, *flags], len if quiet else show, bar=not quiet and shows_bar())
        except ProgramError as error:
            if isinstance(run, Mapping):  # the user never saw that file
                error.args = (re.sub(rf"{re.escape(path)}(:\d+)*: ", "", str(error)),)
            raise
    return Run(_output_folder(path, run_file, set))

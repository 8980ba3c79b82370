"""`tutti.Run`."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np
import yaml

from tutti._placement import Placement, Ranks
from tutti._process import execute
from tutti._samples import Samples, data_flags
from tutti._settings import PathLike, Settings, as_argument, set_flags
from tutti.errors import TuttiError
from tutti.track._mirror import Mirror, require_run

if TYPE_CHECKING:
    import torch


def _repeated(flag: str, names: str | Sequence[str]) -> list[str]:
    return [f"--{flag}={name}" for name in ([names] if isinstance(names, str) else names)]


def _prediction_flags(
    out: PathLike, probabilities: bool, layer: str | Sequence[str], rollout: int | None, overlap: float | None
) -> list[str]:
    numbers = [f"--{flag}={value}" for flag, value in (("rollout", rollout), ("overlap", overlap)) if value is not None]
    return [f"--out={os.fsdecode(out)}", *["--probabilities"] * probabilities, *_repeated("layer", layer), *numbers]


class Run:
    """The output folder of a run, finished or not.

    In `predict` and `evaluate`, `data` is a file, a glob, a list of these, an array, or a dict with one of them for
    each field. `checkpoint` is "best", "latest" or a file. `set` and `ranks` are as in `tutti.train`. The
    rest are the flags of `tutti predict`.
    """

    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(os.path.abspath(folder))
        if not (self.folder / "run.yaml").is_file():
            raise TuttiError(f"'{os.fsdecode(folder)}' is not the output folder of a run: it has no run.yaml")

    def __repr__(self) -> str:
        return f"tutti.Run({str(self.folder)!r})"

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """Rank 0's events so far, oldest first."""
        return self.events()

    def events(self, kind: str | None = None, rank: int = 0) -> list[dict[str, Any]]:
        """A rank's events of one kind, such as "iteration" or "validation", or else all."""
        path = self.folder / "metrics" / f"rank-{rank}.jsonl"
        if not path.is_file():
            raise TuttiError(f"the run in '{self.folder}' has no metrics of rank {rank}")
        *lines, _ = path.read_bytes().split(b"\n")  # a running job may be in the middle of the last
        return [event for event in map(json.loads, lines) if kind in (None, event["event"])]

    def track(self, tracker: str) -> None:
        """Sends the settings and the curves so far to "mlflow" or "wandb". Another call adds what is new."""
        require_run(self.folder)
        Mirror(tracker, self.folder).update(close=True)

    def state_dict(self, checkpoint: PathLike | None = None) -> "dict[str, torch.Tensor]":
        """The final weights, or those of a checkpoint, for `model.load_state_dict`."""
        path = self.folder / "model.safetensors"
        if checkpoint is None and not path.is_file():
            raise TuttiError(f"the run in '{self.folder}' has not finished. Resume it, or ask for checkpoint='latest'")
        from safetensors.torch import load_file

        with Placement(None).scratch_folder() as scratch:
            if checkpoint is not None:
                path = Path(scratch, "weights.safetensors")
                self._infer(["export", f"--weights={path}"], None, checkpoint, None, Placement(None))
            return dict(load_file(path))

    def evaluate(
        self,
        data: Samples | None = None,
        *,
        checkpoint: PathLike | None = None,
        set: Settings | None = None,
        ranks: Ranks = None,
    ) -> dict[str, Any]:
        """The figures of `tutti evaluate --json`, by default on the run's validation set."""
        return dict(json.loads(self._infer(["evaluate", "--json"], data, checkpoint, set, Placement(ranks))))

    def predict(
        self,
        data: Samples,
        *,
        probabilities: bool = False,
        layer: str | Sequence[str] = (),
        rollout: int | None = None,
        overlap: float | None = None,
        checkpoint: PathLike | None = None,
        set: Settings | None = None,
        ranks: Ranks = None,
    ) -> Any:
        """The model's output as a NumPy array, or its several outputs as a dict of them.

        An output whose size differs from sample to sample is a list of arrays.
        """
        with Placement(ranks).scratch_folder() as scratch:
            out = Path(scratch, "predictions.h5")
            flags = _prediction_flags(out, probabilities, layer, rollout, overlap)
            self._infer(["predict", *flags], data, checkpoint, set, Placement(ranks))
            with h5py.File(out, "r") as file:
                outputs = {
                    name: file[name][()] if name in file else [group[name][()] for group in file["samples"].values()]
                    for name in np.atleast_1d(file.attrs["output_names"]).tolist()
                }
        return outputs if len(outputs) > 1 else outputs.popitem()[1]

    def predict_to(
        self,
        out: PathLike,
        data: Samples,
        *,
        probabilities: bool = False,
        layer: str | Sequence[str] = (),
        rollout: int | None = None,
        overlap: float | None = None,
        keep: str | Sequence[str] = (),
        overwrite: bool = False,
        checkpoint: PathLike | None = None,
        set: Settings | None = None,
        ranks: Ranks = None,
    ) -> None:
        """Writes the outputs to an HDF5 or CSV file, which may be larger than memory."""
        flags = _prediction_flags(out, probabilities, layer, rollout, overlap)
        flags += [*_repeated("keep", keep), *["--overwrite"] * overwrite]
        self._infer(["predict", *flags], data, checkpoint, set, Placement(ranks))

    def _infer(
        self,
        words: Sequence[str],
        data: Samples | None,
        checkpoint: PathLike | None,
        settings: Settings | None,
        placement: Placement,
    ) -> str:
        arguments = [*words, str(self.folder)]
        if checkpoint is not None:
            arguments.append(f"--checkpoint={as_argument(checkpoint)}")
        output: list[str] = []
        with placement.scratch_folder() as scratch:
            if data is not None:
                run_file: Mapping[str, Any] = yaml.load((self.folder / "run.yaml").read_bytes(), yaml.BaseLoader)
                arguments += data_flags(data, run_file, self.folder, Path(scratch, "arrays.h5"))
            execute(placement, [*arguments, *set_flags(settings)], output.append)
        return "".join(output)

"""`tutti.Loader`."""

import operator
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch

from tutti._feed import Feed
from tutti._ranks import Place, find_place
from tutti._settings import PathLike, Settings, as_argument, as_yaml, set_flags
from tutti.errors import ProgramError, TuttiError


class Field(NamedTuple):
    """`shape` is that of one sample. `mean` and `std` have one number, or one for each channel."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    mean: list[float]
    std: list[float]
    classes: list[str]


def _start(run: PathLike | Settings, flags: list[str]) -> Feed:
    if not isinstance(run, Mapping):
        return Feed([as_argument(run), *flags])
    with tempfile.TemporaryDirectory(prefix="tutti-") as folder:
        path = Path(folder, "run.yaml")
        path.write_bytes(os.fsencode(as_yaml(run if "data" in run else {"data": run})))
        try:
            return Feed([str(path), *flags])
        except ProgramError as error:  # the user never saw that file
            text = re.sub(rf"{re.escape(str(path))}(:\d+)*: ", "", str(error))
            error.args = (text.replace(str(path), "the run"),)
            raise


class Loader:
    """A run's `data` section as an iterable of batches: dicts with a tensor for each field.

    Each pass over it is the next epoch. Every rank gets its part of each global batch, and as many batches as the rest.

    Args:
        run: The path of a run file, a dict with its keys, or a dict with those of `data` alone.
        seed: In place of the run's own.
        set: Changes to the run file, as in `{"data.batch_size": 64}`.
        rank, ranks: By default from torch.distributed, torchrun, mpirun or srun.
        drop_last: Leave out an epoch's last batch if it is short.

    Raises:
        ProgramError: With Tutti's message, here or in the loop, if it refuses the data.
    """

    def __init__(
        self,
        run: PathLike | Settings,
        *,
        split: Literal["train", "validation"] = "train",
        seed: int | None = None,
        set: Settings | None = None,
        rank: int | None = None,
        ranks: int | None = None,
        drop_last: bool = False,
    ) -> None:
        if (rank is None) != (ranks is None):
            raise ValueError("give both rank and ranks, or neither")
        place = find_place()
        self._follows_job = rank is None
        if rank is not None and ranks is not None:
            place = Place(operator.index(rank), operator.index(ranks), place.local_ranks if place.ranks > 1 else ranks)
        self.rank, self.ranks = place.rank, place.ranks
        flags = [f"--split={split}", f"--rank={place.rank}", f"--ranks={place.ranks}"]
        flags += [f"--local-ranks={place.local_ranks}", *set_flags(set)]
        self._run, self._flags = run, flags + set_flags({} if seed is None else {"seed": seed})
        self._feed = _start(run, self._flags)
        facts = self._feed.facts
        for note in facts["notes"] if self.rank == 0 else []:
            print(f"tutti: note: {note}", file=sys.stderr)
        self.fields = {
            field["name"]: Field(
                tuple(field["shape"]), getattr(torch, field["dtype"]), field["mean"], field["std"], field["classes"]
            )
            for field in facts["fields"]
        }
        self._order: dict[str, Any] = facts["order"] | {"split": split}
        if split == "validation":  # whose batches differ with the number of ranks
            self._order["ranks"] = self.ranks
        self.samples: int = self._order["samples"]
        self.batch_samples = 0  # of the last batch, over all ranks
        is_cut = drop_last and self.samples % self._order["batch_size"] != 0
        self._length: int = facts["batches"] - is_cut * facts["tiles"]
        self._epoch = self._batch = 0
        self._goes_on = True  # from that place, rather than with a new epoch
        self._pass: object = None

    def __len__(self) -> int:
        return self._length

    @property
    def epoch(self) -> int:
        """The one that is under way or comes next, from 0."""
        return self._epoch

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next pass's epoch. Naming that of a state that was just loaded keeps the place in it."""
        if not (self._goes_on and epoch == self._epoch):
            self._go_to(epoch, 0)

    def _go_to(self, epoch: int, batch: int) -> None:
        if operator.index(epoch) < 0 or operator.index(batch) < 0:
            raise ValueError(f"there is no batch {batch} of epoch {epoch}")
        self._epoch, self._batch = (int(epoch), int(batch)) if batch < len(self) else (int(epoch) + 1, 0)
        self._goes_on, self._pass = True, None

    def __iter__(self) -> Iterator[dict[str, torch.Tensor]]:
        place = find_place()
        if self._follows_job and place.ranks > 1 and (place.rank, place.ranks) != (self.rank, self.ranks):
            raise TuttiError("this Loader was made before init_process_group, so ranks would get the same samples")
        return self._batches()

    def _batches(self) -> Iterator[dict[str, torch.Tensor]]:
        if not self._goes_on and self._batch > 0:
            self._go_to(self._epoch + 1, 0)
        self._goes_on = False
        self._pass = this_pass = object()
        epoch, facts, full = self._epoch, self._feed.facts, self._order["batch_size"]
        for batch in range(self._batch, len(self)):
            if self._pass is not this_pass:
                raise TuttiError(
                    "another loop, set_epoch or load_state_dict has moved this Loader since the last batch"
                )
            arrays = self._feed.batch(epoch * facts["batches"] + batch, len(self))
            self.batch_samples = min(full, self.samples - batch // facts["tiles"] * full)
            self._epoch, self._batch = (epoch, batch + 1) if batch + 1 < len(self) else (epoch + 1, 0)
            yield {name: torch.from_numpy(array) for name, array in arrays.items()}

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch that was handed out, in plain values. It is the same on all ranks."""
        return {"epoch": self._epoch, "batch": self._batch, "order": dict(self._order)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Has the next pass go on from there. The number of ranks may have changed."""
        # Between epochs, any order may follow.
        if state["batch"] > 0:
            self._take_order({"shuffle_ranks": 0} | state["order"])
        self._go_to(state["epoch"], state["batch"])

    def _take_order(self, order: Mapping[str, Any]) -> None:
        # Lanes that were fitted to one number of ranks must serve another.
        lanes = ("shuffle_lanes", "shuffle_ranks") if order["shuffle_ranks"] != self._order["shuffle_ranks"] else ()
        for key, value in self._order.items():
            if order[key] != value and key not in lanes:
                raise TuttiError(
                    f"the state is from the middle of an epoch with {key} = {order[key]}, but this Loader has "
                    f"{value}. Use the same settings and files, or start a new epoch with set_epoch"
                )
        if lanes:
            self._feed.close()
            self._feed = _start(self._run, self._flags + set_flags({f"data.{k}": order[k] or "auto" for k in lanes}))
            self._order |= self._feed.facts["order"]

    def close(self) -> None:
        """Ends the process that reads. Batches stay valid."""
        self._feed.close()

    def __enter__(self) -> "Loader":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

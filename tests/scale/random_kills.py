#!/usr/bin/python3
"""Kills and signals jobs at random moments, and compares each restarted run with an unbroken one."""

import argparse
import contextlib
import itertools
import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = Path(os.environ.get("TUTTI") or ROOT / "build" / "tutti").resolve()
ITERATIONS = 384
VALIDATE_EVERY = 48  # a multiple of every period
KILLS_A_RUN = 6
TIMEOUT_SECONDS = 120
INTERRUPTED = 75

LOCAL = {"average": "parameters", "every": 4}
LOW_RANK = {"compression": {"type": "powersgd", "rank": 1}}
STRATEGIES: dict[str, dict[str, Any]] = {
    "default": {},
    "every 3": {"every": 3},
    "shard_optimizer": {"shard_optimizer": True},
    "bf16": {"compression": "bf16"},
    "powersgd": LOW_RANK,
    "local": LOCAL,
    "local, bf16": LOCAL | {"compression": "bf16"},
    "local, outer": LOCAL | {"outer": True},
    "local, outer, powersgd": LOCAL | LOW_RANK | {"outer": True},
}
LAYERS = ["flatten", {"linear": {"units": 64}}, "batch_norm", "tanh", {"dropout": {"rate": 0.2}}]
MODELS: dict[str, dict[str, Any]] = {
    "layers": {
        "model": [*LAYERS, {"linear": {"units": 3}}],
        "loss": "cross_entropy",
        "data": {"input": {"dataset": "x", "mean": "auto", "channel_axis": 0}, "target": {"dataset": "label"}},
    },
    "captured": {
        "model": {"file": str(ROOT / "tests/formats/model-file-1/out/model.tutti")},
        "data": {"fields": {name: {"dataset": name} for name in ("x", "ids", "label")}},
    },
}
PHASES = ("start-up", "training", "validation", "checkpoint", "ending")
SIGNALS = (signal.SIGKILL,) * 4 + (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class CampaignError(Exception):
    pass


@dataclass
class Case:
    model: str
    strategy: str
    nodes: str  # a digit for each rank, which is its node
    seed: int

    def run_file(self) -> dict[str, Any]:
        sets = {"train": "train.h5", "validation": "valid.h5", "extra_validation": {"other": "other.h5"}}
        return MODELS[self.model] | {
            "seed": self.seed,
            "data": MODELS[self.model]["data"] | sets | {"batch_size": 8},
            "optimizer": {"type": "adam", "lr": 0.01},
            "schedule": {"type": "plateau", "patience": 0, "factor": 0.5},
            "sync": STRATEGIES[self.strategy],
            "train": {"iterations": ITERATIONS, "validate_every": VALIDATE_EVERY, "early_stopping": {"patience": 4}},
            "checkpoint": {"every": 36, "keep": 2},
            "log": {"every": 1},
        }


def cases(generator: random.Random) -> Iterator[Case]:
    """Each model under each strategy, by turns on one node and on two. One run in six has three ranks."""
    pairs = list(itertools.product(MODELS, STRATEGIES))
    for number in itertools.count():
        lap, place = divmod(number, len(pairs))
        layouts = ("000", "001") if generator.randrange(6) == 0 else ("00", "01")
        yield Case(*pairs[place], layouts[(lap + place) % 2], generator.randrange(1000))


def write_data(folder: Path) -> None:
    for seed, (name, rows) in enumerate({"train": 203, "valid": 801, "other": 401}.items()):
        draw = np.random.default_rng(seed)
        x = draw.normal(size=(rows, 2, 4)).astype("f4")
        with h5py.File(folder / f"{name}.h5", "w") as file:
            noisy = x[:, 0, :3] + draw.normal(size=(rows, 3))
            file.update({"x": x, "ids": draw.integers(6, size=(rows, 2)), "label": noisy.argmax(axis=1)})


class Job:
    """One start of a run, watched through its output and its folder."""

    def __init__(self, folder: Path, case: Case, output: str) -> None:
        self.checkpoints = folder / output / "checkpoints"
        self.left_over = self.unfinished_files()
        self.log = folder / "log.txt"
        self.started = time.monotonic()
        variables = {"TUTTI_NODES": ",".join(case.nodes), "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
        variables |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
        # Without the first, mpirun gives the survivors of a killed rank a second to end.
        variables |= {"OMPI_MCA_odls_base_sigkill_timeout": "0", "OMPI_MCA_mpi_yield_when_idle": "1"}
        words = ["mpirun", "--oversubscribe", "--bind-to", "none", "-n", str(len(case.nodes)), str(PROGRAM)]
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                [*words, "train", "job.yaml", f"--set=output={output}"],
                cwd=folder,
                env=os.environ | variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def ranks(self) -> list[int]:
        with contextlib.suppress(OSError):
            children = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text().split()
            return [int(pid) for pid in children if Path(f"/proc/{pid}/exe").resolve() == PROGRAM]
        return []

    def unfinished_files(self) -> set[str]:
        names = (name for _, _, names in os.walk(self.checkpoints) for name in names)
        return {name for name in names if name.endswith(".partial")}

    def phase(self) -> str:
        text = self.log.read_text(errors="replace")
        if "training: " not in text:
            return "start-up"
        if self.unfinished_files() - self.left_over:
            return "checkpoint"
        marks = re.findall(r"(resuming after|validation:|\[rank 0\] ETL: .*?;) iteration (\d+)", text[-4000:])
        kind, iteration = marks[-1] if marks else ("", "1")
        if "done: " in text or (kind, int(iteration)) == ("validation:", ITERATIONS):
            return "ending"
        return "validation" if kind.startswith("[") and int(iteration) % VALIDATE_EVERY == 0 else "training"

    def wait_for(self, condition: Callable[[], object]) -> None:
        while self.process.poll() is None and not condition() and time.monotonic() < self.started + TIMEOUT_SECONDS:
            time.sleep(0.001)

    def wait_for_phase(self, *phases: str) -> None:
        self.wait_for(lambda: self.phase() in phases)

    def strike(self, number: int, hits_all: bool, victim: int) -> str | None:
        """Gives the phase, or None if the ranks are gone. They stand still while it is read."""
        ranks = self.ranks()
        if not ranks:
            return None
        send(signal.SIGSTOP, ranks)
        time.sleep(0.02)
        phase = self.phase()
        send(number, ranks if hits_all else [ranks[victim % len(ranks)]])
        send(signal.SIGCONT, ranks)
        return phase

    def finish(self, *statuses: int) -> int:
        try:
            status = self.process.wait(TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            send(signal.SIGKILL, [*self.ranks(), self.process.pid])
            raise CampaignError(f"the job hangs; see {self.log}") from None
        if status not in statuses or "tutti: warning" in self.log.read_text(errors="replace"):
            raise CampaignError(f"the job ended with status {status}, or with a warning; see {self.log}")
        return status


def send(number: int, pids: list[int]) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def outcome(output: Path, ranks: int) -> dict[str, Any]:
    """All that must not depend on the kills."""
    found: dict[str, Any] = {"weights": (output / "model.safetensors").read_bytes()}
    for rank in range(ranks):
        events = [json.loads(line) for line in (output / f"metrics/rank-{rank}.jsonl").read_text().splitlines()]
        found[f"validations of rank {rank}"] = [event for event in events if event["event"] == "validation"]
        found[f"iterations of rank {rank}"] = [
            [event.get(key) for key in ("iteration", "samples", "lr", "score", "averaged_score")]
            for event in events
            if event["event"] == "iteration"
        ]
    found["best checkpoint"] = (output / "best-checkpoint.h5").resolve().name
    last = max((output / "checkpoints").glob("*.h5"))
    with h5py.File(last) as file:
        found["last header"] = {key: repr(value) for key, value in file.attrs.items() if key != "rank_folder"}
        own = last.with_suffix(f".h5.ranks-{file.attrs['rank_folder']:x}")
    for path in [last, *own.glob("*.h5")]:
        with h5py.File(path) as file:
            names: list[str] = []
            file.visit(names.append)
            found[f"state in {path.name}"] = {name: file[name].attrs.get("crc32") for name in names if "/" in name}
    return found


def try_case(folder: Path, case: Case, kills: int, generator: random.Random) -> Counter[tuple[str, str]]:
    """Gives how many kills of each kind landed in each phase. The run may end before it has had them all."""
    (folder / "job.yaml").write_text(json.dumps(case.run_file()))
    for output in ("unbroken", "out"):
        shutil.rmtree(folder / output, ignore_errors=True)
    job = Job(folder, case, "unbroken")
    job.wait_for_phase(*PHASES[1:])
    start_seconds = time.monotonic() - job.started
    job.wait_for_phase("ending")
    training_seconds = time.monotonic() - job.started - start_seconds
    job.finish(0)

    landed: Counter[tuple[str, str]] = Counter()
    status = None
    while landed.total() < kills and status != 0:
        aim, number, hits_all = generator.choice(PHASES[:4]), generator.choice(SIGNALS), generator.random() < 0.4
        share, victim = generator.random(), generator.randrange(6)
        job = Job(folder, case, "out")
        job.wait_for(job.ranks)
        if aim == "start-up":
            time.sleep(share * max(0, job.started + start_seconds - time.monotonic()))
        else:
            job.wait_for_phase(*PHASES[1:])
            time.sleep(share * training_seconds / 4)
            job.wait_for_phase(aim, "ending")
        phase = job.strike(number, hits_all, victim)
        # Until MPI has started, and once it has ended, a signal has its default effect.
        status = job.finish(0, 128 + number, *([] if number == signal.SIGKILL else [INTERRUPTED]))
        if phase is not None:
            kind = f"KILL of {'all ranks' if hits_all else 'one rank'}" if number == signal.SIGKILL else "stop signal"
            landed[kind, phase] += 1
    Job(folder, case, "out").finish(0)

    got, expected = (outcome(folder / output, len(case.nodes)) for output in ("out", "unbroken"))
    if differences := [key for key in got | expected if got.get(key) != expected.get(key)]:
        raise CampaignError(f"these differ from the unbroken run's: {', '.join(differences)}")
    return landed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200, help="how many (default: 200)")
    parser.add_argument("--seed", type=int, default=0, help="of the runs, signals and aims (default: 0)")
    options = parser.parse_args()
    generator = random.Random(options.seed)
    folder = Path(tempfile.mkdtemp(prefix="tutti-kills-"))
    write_data(folder)
    landed: Counter[tuple[str, str]] = Counter()
    runs = 0
    for case in cases(random.Random(options.seed)):
        if landed.total() >= options.kills:
            break
        runs += 1
        print(f"{landed.total()} kills so far; {case}", file=sys.stderr)
        try:
            landed += try_case(folder, case, min(KILLS_A_RUN, options.kills - landed.total()), generator)
        except CampaignError as error:
            print(f"{case}: {error}. Its files are in {folder}", file=sys.stderr)
            return 1
    shutil.rmtree(folder)
    print(f"| Kill | {' | '.join(PHASES)} |\n|---|{'--:|' * len(PHASES)}")
    for kind in sorted({kind for kind, _ in landed}):
        print(f"| {kind} | {' | '.join(str(landed[kind, phase]) for phase in PHASES)} |")
    print(f"\nAfter {landed.total()} kills, all {runs} runs ended as the unbroken ones did.")
    return 0


if __name__ == "__main__":
    sys.exit(main())

"""Trains one recipe with Tutti and with its twin, by turns on two cores, and prints its row of the table."""

import math
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import torch

import report
import train_recipe
import train_twin
import tutti
from experiment import take_cores

CORES = 2
# Where two classes or samples all but tie, rounding picks another.
SCORE_TOLERANCE = 2e-3


class Trial(NamedTuple):
    score: float
    twin_score: float
    capture_seconds: float
    seconds: float
    twin_seconds: float


def timed(*words: object) -> tuple[float, str]:
    """The life of a Python process, and the last word that it printed."""
    start = time.perf_counter()
    output = subprocess.run([sys.executable, *map(str, words)], check=True, stdout=subprocess.PIPE, text=True).stdout
    return time.perf_counter() - start, output.split()[-1]


def checked_score(twin: train_twin.Twin) -> float:
    """Tutti's weights under the twin's scoring code, which must agree with Tutti's own validation."""
    run, model = tutti.Run("run"), twin.build_model()
    weights = run.state_dict()
    tensors = {name for name, value in model.state_dict().items() if isinstance(value, torch.Tensor)}
    if tensors != set(weights):
        sys.exit(f"bench: error: only one side has {sorted(tensors ^ set(weights))}")
    model.load_state_dict(weights, strict=False)
    score, (_, reported) = train_twin.validate(twin, model), train_recipe.score(run)
    if reported is None or not math.isclose(score, reported, rel_tol=SCORE_TOLERANCE):
        sys.exit(f"bench: error: Tutti reports {reported}, but its weights score {score} in PyTorch")
    return score


def trial(name: str, twin: train_twin.Twin, seed: int) -> Trial:
    folder = Path(train_recipe.__file__).parent / name
    capture_seconds, _ = timed(folder / f"capture_{name}.py", seed)
    seconds, _ = timed(train_recipe.__file__, folder / "run.yaml", f"--ranks={CORES}", f"--set=seed={seed}")
    twin_seconds, twin_score = timed(train_twin.__file__, name, seed)
    result = Trial(checked_score(twin), float(twin_score), capture_seconds, seconds, twin_seconds)
    print(f"{name}, seed {seed}: {result}", file=sys.stderr)
    return result


def spread(scores: tuple[float, ...]) -> str:
    return f"{statistics.mean(scores):#.4g} ({min(scores):#.4g} to {max(scores):#.4g})"


def main(name: str, *seeds: str) -> None:
    take_cores(CORES)
    os.environ.pop("OMP_NUM_THREADS", None)
    settings = train_twin.run_file(name)
    twin = train_twin.load(name, settings)
    scores, twin_scores, *times = zip(*(trial(name, twin, int(seed)) for seed in seeds), strict=True)
    capture, ours, theirs = map(statistics.median, times)
    cells = [name, f"`{settings['train']['metric']}`", spread(scores), spread(twin_scores)]
    cells += [f"{seconds:.1f}" for seconds in (capture, ours, theirs)]
    print(report.line(*cells, f"{theirs / ours:.2f}", f"{theirs / (capture + ours):.2f}"))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""The steps that time Tutti and PyTorch, and the table of their results."""

import json
import os
import shutil
import sys
from dataclasses import dataclass, field
from importlib.util import find_spec
from itertools import product

from steps import Group, Step
from turn import CAPTURED, CPU_BATCH, GPU_ITERATIONS

from contestants import Turn
from options import ROOT

WORKLOADS = list(GPU_ITERATIONS)
LARGE = ["gpt2-124m", "resnet50"]
TABLES = ["embedding", "wide-table"]
SMALL = [workload for workload in WORKLOADS if workload not in [*LARGE, *TABLES, *CAPTURED]]
PRECISIONS = ("bf16", "fp16", "fp32")
TURN_LIMIT = 420  # seconds, with the wait for the other turns of a group
CONTESTANTS = ("tutti", "eager", "compiled")


@dataclass(frozen=True)
class Speed:
    device: str
    tf32: bool
    turns: dict[tuple[str, str, str], Turn] = field(default_factory=dict)

    def step(self, workload: str, precision: str, who: str) -> Step:
        def record(output: str) -> str:
            turn = Turn(**json.loads([line for line in output.splitlines() if line.startswith("{")][-1]))
            self.turns[workload, precision, who] = turn
            return f"{turn.samples_per_second:,.1f} samples/s"

        command = [sys.executable, str(ROOT / "tests/pack/turn.py"), workload, precision, who, self.device]
        command.append("tf32" if self.tf32 else "no-tf32")
        cannot_compile = who == "compiled" and not shutil.which(os.environ.get("CXX", "g++"))
        missing = "torch.compile needs a C++ compiler" if cannot_compile else ""
        for package in (CAPTURED[workload], "h5py") if workload in CAPTURED else ():
            missing = missing if find_spec(package) else f"{package} is not installed"
        return Step(f"bench-{workload}-{precision}-{who}", "bench.log", TURN_LIMIT, command, record, missing)

    def race(self, workloads: list[str], precision: str) -> list[Group]:
        """On a GPU, the contestants get ready side by side."""
        steps = [self.step(workload, precision, who) for workload in workloads for who in CONTESTANTS]
        return [steps] if self.device == "cuda" else [[step] for step in steps]

    def row(self, workload: str, precision: str) -> str:
        turns = [self.turns.get((workload, precision, who)) for who in CONTESTANTS]
        ours, *theirs = speeds = [turn.samples_per_second if turn else None for turn in turns]
        cells = [f"{speed:,.1f}" if speed else "" for speed in speeds]
        cells += [f"{ours / speed:.2f}" if ours and speed else "" for speed in theirs]
        return f"| {' | '.join([workload, precision, *cells])} |"

    def table(self) -> list[str]:
        if not self.turns:
            return []
        small = f"Batches of {CPU_BATCH} on one core: these figures show only that the benchmark runs."
        tf32 = "TF32 is on for both." if self.tf32 else "By their defaults, only PyTorch's convolutions use TF32."
        return [
            "| Workload | Precision | Tutti | Eager | Compiled | Tutti / eager | Tutti / compiled |",
            "|---|---|--:|--:|--:|--:|--:|",
            *(self.row(*race) for race in product(WORKLOADS, PRECISIONS) if race in {key[:2] for key in self.turns}),
            "",
            "Samples a second on synthetic data, from one turn each. An empty cell was not measured.",
            tf32 if self.device == "cuda" else small,
            f"Software: {'; '.join(dict.fromkeys(turn.software for turn in self.turns.values()))}.",
        ]

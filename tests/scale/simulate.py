"""Simulates a step of ResNet-50 and of GPT-2 on up to 1,024 ranks, beside `tutti scaling`, as a Markdown table."""

import argparse
import json
import subprocess
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import yaml

import fat_tree
import report
import synthetic
from options import ROOT, count, run_file
from workload import load_workload

LOCAL_BATCHES = {"resnet50": 64, "gpt2-124m": 8}


def profile(name: str, folder: Path) -> tuple[Path, Path]:
    """Times each op of a step on this machine's cores, unless that was done before."""
    job, times = folder / "run.yaml", folder / "out/profile/ops.json"
    if not times.exists():
        folder.mkdir(parents=True, exist_ok=True)
        config = load_workload(run_file(name), 1)
        config["data"]["batch_size"] = LOCAL_BATCHES[name]
        config = synthetic.substitute(config, folder, max_batches=2)
        job.write_text(yaml.safe_dump(config | {"device": "cpu", "train": {"iterations": 2}}))
        command = [str(fat_tree.TUTTI), "train", str(job), "--profile", "--overwrite", f"--set=output={folder / 'out'}"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return job, times


@dataclass(frozen=True)
class Case:
    model: str
    job: fat_tree.Job
    times: Path
    speed_up: float

    @property
    def step_ms(self) -> float:
        measured = json.loads(self.times.read_text())
        return float(measured["compute_ms"] / measured["iterations"] / self.speed_up)


def compare(case: Case, predicted: dict[str, float], add_rate: float) -> list[str]:
    simulated = fat_tree.simulate(case.job, case.times, case.speed_up, add_rate)
    if abs(simulated["compute_ms"] / case.step_ms - 1) > 0.01:
        raise RuntimeError(f"the simulated step has {simulated['compute_ms']} of the profile's {case.step_ms} ms")
    return [
        f"`{case.model}`",
        f"{case.step_ms:,.0f}",
        f"{case.job.ranks:,} ({case.job.ranks_per_node})",
        f"{simulated['messages']:,}",
        f"{simulated['iteration_ms'] - simulated['compute_ms']:.1f}",
        f"{predicted['sync_ms']:.1f}",
        f"{simulated['compute_ms'] / simulated['iteration_ms']:.1%}",
        f"{predicted['iteration_ms'] / simulated['iteration_ms'] - 1:+.1%}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/scale/simulate.sh", description=__doc__)
    parser.add_argument("--models", nargs="*", choices=LOCAL_BATCHES, default=list(LOCAL_BATCHES))
    parser.add_argument("--ranks", nargs="*", type=int, choices=[2**n for n in range(2, 11)], default=[16, 1024])
    parser.add_argument("--ranks-per-node", nargs="+", type=int, choices=[1, 2, 4], default=[1, 2])
    parser.add_argument("--speed-ups", nargs="+", type=count, default=[1, 32], help="of the compute (default: 1 32)")
    parser.add_argument("--gigabits", type=float, default=100, help="of each link (default: 100)")
    options = parser.parse_args()
    profiles = {name: profile(name, ROOT / "runs/simulation" / name) for name in options.models}
    cases = [
        Case(name, fat_tree.Job(file, ranks, ranks_per_node, options.gigabits), times, speed_up)
        for name, (file, times) in profiles.items()
        for speed_up, ranks_per_node, ranks in product(options.speed_ups, options.ranks_per_node, options.ranks)
    ]
    predictions = [fat_tree.predict(case.job, case.step_ms) for case in cases]
    rates = [rate / 1e9 for _, rate in predictions]
    print(f"A core adds {min(rates):.1f} to {max(rates):.1f} GB/s. From here on, other load changes nothing.\n")
    titles = ["Model", "Compute ms", "Ranks (a node)", "Messages a rank", "Sync ms", "Predicted", "Efficiency", "Error"]
    print(report.line(*titles) + "\n|---|" + "--:|" * (len(titles) - 1), flush=True)
    for case, prediction in zip(cases, predictions, strict=True):
        print(report.line(*compare(case, *prediction)), flush=True)


if __name__ == "__main__":
    main()

"""The pack's one command: runs every step, the most telling first, and writes logs and a summary."""

import argparse
import os
import signal
import sys
import tempfile
import time
from collections import Counter
from fnmatch import fnmatch
from pathlib import Path

from correctness import Correctness, count_gpus
from speed import NETWORKS, TABLES, Speed
from steps import Outcome, Runner, Step

import machine
from options import duration


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="check",
        description="Tests Tutti on this host and times it against PyTorch. The status is 1 if a step fails.",
        epilog="TUTTI_BENCH_PYTHON names the Python that has PyTorch (default: python3).",
    )
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="default: cuda")
    out = os.environ.get("OUT") or "tutti-check"
    parser.add_argument("--out", type=Path, default=out, help="folder for the logs (default: $OUT, else tutti-check)")
    parser.add_argument("--seconds", type=duration, default=465, help="budget for all steps (default: 465)")
    parser.add_argument("--only", action="append", metavar="GLOB", help="run only these steps; may be repeated")
    parser.add_argument("--tf32", action="store_true", help="allow TF32 on both sides of the benchmark")
    options = parser.parse_args()
    if options.tf32 and options.device != "cuda":
        parser.error("--tf32 needs --device cuda")
    return options


def plan(correctness: Correctness, speed: Speed) -> list[Step]:
    """Each workload has a turn beside eager PyTorch before any has a second. Tables stay fp32 under bf16."""
    others = [workload for workload in NETWORKS + TABLES if workload != "resnet50"]
    return [
        *correctness.first(),
        *speed.eager(TABLES, "fp32"),
        *speed.eager(NETWORKS, "bf16"),
        *correctness.slower(),
        *speed.compiled(["resnet50"], "bf16"),
        *speed.eager(NETWORKS, "fp32"),
        *speed.eager(TABLES, "bf16"),
        *speed.compiled(others, "bf16"),
        *speed.compiled([*others, "resnet50"], "fp32"),
    ]


def row(outcome: Outcome) -> str:
    return f"| {outcome.name} | {outcome.result} | {outcome.seconds:.0f} | {outcome.note.replace('|', '/')} |"


def totals(outcomes: list[Outcome], planned: int) -> str:
    counts = Counter(outcome.result for outcome in outcomes)
    results = ", ".join(f"{counts[result]} {result}" for result in ("passed", "failed", "skipped"))
    return f"Of {planned} steps: {results}, in {sum(outcome.seconds for outcome in outcomes):.0f} s."


def check(options: argparse.Namespace, scratch: Path) -> int:
    runner = Runner(time.monotonic() + options.seconds, options.out.resolve(), scratch)
    gpus = count_gpus() if options.device == "cuda" else 0
    speed = Speed(options.device, options.tf32)
    every_step = plan(Correctness(options.device, gpus, scratch), speed)
    steps = [step for step in every_step if any(fnmatch(step.name, glob) for glob in options.only or ["*"])]
    if not steps:
        print("check: error: --only matches none of", *(step.name for step in every_step), file=sys.stderr)
        return 2
    runner.logs.mkdir(parents=True, exist_ok=True)
    for step in every_step:
        (runner.logs / step.log).unlink(missing_ok=True)

    lines = [f"Device: {options.device}; GPUs used: {min(gpus, 2)}; processor: {machine.processor()}.", ""]
    lines += ["| Step | Result | Seconds | Note |", "|---|---|--:|---|"]
    print(*lines, sep="\n")
    outcomes: list[Outcome] = []
    for step in steps:
        outcomes.append(runner.run(step))
        lines.append(row(outcomes[-1]))
        print(lines[-1])
        # After every step, so that a run that is killed still leaves one.
        ending = ["", totals(outcomes, len(steps)), "", *speed.table()]
        (runner.logs / "summary.md").write_text("\n".join([*lines, *ending, ""]))
    print(*ending, f"Logs: {runner.logs}", sep="\n")
    return int(any(outcome.result == "failed" for outcome in outcomes))


def main() -> int:
    options = parse_options()
    # Unwinds, so that the running step is stopped too.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        try:
            return check(options, Path(scratch))
        except OSError as error:
            print(f"check: error: {error}", file=sys.stderr)
            return 2


if __name__ == "__main__":
    sys.exit(main())

"""The pack's one command: runs every step, the most telling first, and writes logs and a summary."""

import argparse
import os
import signal
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path

from correctness import Correctness, count_gpus
from speed import LARGE, SMALL, TABLES, Speed
from steps import Group, Outcome, Runner
from turn import CAPTURED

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
    parser.add_argument("--seconds", type=duration, default=560, help="budget for all steps (default: 560)")
    parser.add_argument("--only", action="append", metavar="GLOB", help="run only these steps; may be repeated")
    parser.add_argument("--tf32", action="store_true", help="allow TF32 everywhere, on both sides of the benchmark")
    options = parser.parse_args()
    if options.tf32 and options.device != "cuda":
        parser.error("--tf32 needs --device cuda")
    return options


def plan(correctness: Correctness, speed: Speed) -> list[Group]:
    """Tables stay fp32 under bf16, so they race in fp32 alone."""
    return [
        *correctness.first(),
        *correctness.thorough(),
        *speed.race([*LARGE, *CAPTURED], "bf16"),
        [correctness.sanitizer()],
        *speed.race(SMALL, "bf16"),
        *speed.race(TABLES, "fp32"),
        *speed.race(LARGE, "fp32"),
        *speed.race(SMALL, "fp32"),
        *speed.race(LARGE, "fp16"),
    ]


def row(outcome: Outcome) -> str:
    return f"| {outcome.name} | {outcome.result} | {outcome.seconds:.0f} | {outcome.note.replace('|', '/')} |"


def totals(outcomes: list[Outcome], planned: int, seconds: float) -> str:
    counts = Counter(outcome.result for outcome in outcomes)
    results = ", ".join(f"{counts[result]} {result}" for result in ("passed", "failed", "skipped"))
    return f"Of {planned} steps: {results}, in {seconds:.0f} s."


def check(options: argparse.Namespace, scratch: Path) -> int:
    start = time.monotonic()
    runner = Runner(start + options.seconds, options.out.resolve(), scratch)
    gpus = count_gpus() if options.device == "cuda" else 0
    speed = Speed(options.device, options.tf32)
    groups = plan(Correctness(options.device, gpus, scratch), speed)
    every_step = [step for group in groups for step in group]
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
    for group in filter(None, ([step for step in group if step in steps] for group in groups)):
        broken = [done.name for step, done in zip(steps, outcomes, strict=False) if step.is_basic and done.failed]
        for outcome in runner.run_group(
            [replace(s, skip_because=f"{broken[0]} failed") if broken else s for s in group]
        ):
            outcomes.append(outcome)
            lines.append(row(outcome))
            print(lines[-1])
        # After every group, so that a run that is killed still leaves one.
        ending = ["", totals(outcomes, len(steps), time.monotonic() - start), "", *speed.table()]
        (runner.logs / "summary.md").write_text("\n".join([*lines, *ending, ""]))
    print(*ending, f"Logs: {runner.logs}", sep="\n")
    return int(any(outcome.failed for outcome in outcomes))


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

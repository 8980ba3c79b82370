"""The benchmark's command line."""

import argparse
import math
import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = os.environ.get("TUTTI") or str(ROOT / "build/tutti")
DEFAULT_WORKLOADS = ("mlp", "convnet", "resnet20", "byte-lstm", "gpt-small", "embedding")


def run_file(name: str) -> Path:
    for path in (Path(name), ROOT / "configs" / f"{name}.yaml"):
        if path.is_file():
            return path.resolve()
    raise argparse.ArgumentTypeError(f"'{name}' is neither a run file nor the name of one in configs/")


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be 1 or more, not {text}")
    return int(text)


def duration(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"must be more than 0, not {text}")
    return float(text)


def add_turn_options(parser: argparse.ArgumentParser, rounds: int, seconds: float) -> None:
    parser.add_argument("--cores", type=count, help="physical cores to use (default: all, up to 8)")
    parser.add_argument("--rounds", type=count, default=rounds, help=f"turns for each contestant (default: {rounds})")
    parser.add_argument(
        "--seconds", type=duration, default=seconds, help=f"length of a turn at Tutti's speed (default: {seconds})"
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="cuda is one GPU (default: cpu)")


def tutti_parser(description: str, workload: str, rounds: int, seconds: float) -> argparse.ArgumentParser:
    """For the commands that compare Tutti with itself."""
    parser = argparse.ArgumentParser(description=description, epilog="TUTTI names the program (default: build/tutti).")
    parser.add_argument(
        "workload",
        nargs="?",
        type=run_file,
        default=workload,
        metavar="WORKLOAD",
        help=f"a run file, or the name of one in configs/ (default: {workload})",
    )
    add_turn_options(parser, rounds, seconds)
    parser.add_argument("--ranks", type=count, help="default: one for each core, or one on a GPU")
    return parser


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tests/bench/run.sh",
        description="Times Tutti and PyTorch in turns on the same cores or GPU, and prints a Markdown table.",
        epilog="TUTTI names the program (default: build/tutti, built first). TUTTI_BENCH_PYTHON names a Python with "
        "torch, h5py and pyyaml (default: one installed in build-bench/).",
    )
    parser.add_argument(
        "workloads",
        nargs="*",
        type=run_file,
        metavar="WORKLOAD",
        help="a run file, or the name of one in configs/, which gets random data if its own is missing "
        f"(default: {' '.join(DEFAULT_WORKLOADS)})",
    )
    add_turn_options(parser, rounds=3, seconds=3)
    parser.add_argument("--compile", action="store_true", help="also try torch.compile, which is slow to start")
    parser.add_argument("--precision", choices=["fp32", "bf16", "fp64"], help="default: the run file's")
    parser.add_argument("--tf32", action="store_true", help="allow TF32 on both sides (default: the run file's)")
    parser.add_argument("--synthetic", action="store_true", help="train on random data, not the run file's")
    options = parser.parse_args()
    options.workloads = options.workloads or [ROOT / "configs" / f"{name}.yaml" for name in DEFAULT_WORKLOADS]
    if options.tf32 and options.device != "cuda":
        parser.error("--tf32 needs --device cuda")
    return options


if __name__ == "__main__":
    parse_options()

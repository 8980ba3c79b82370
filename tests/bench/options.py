"""The benchmark's command line."""

import argparse
import math
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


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
        default=[run_file(name) for name in ("mlp", "convnet", "resnet20")],
        metavar="WORKLOAD",
        help="a run file, or the name of one in configs/ (default: mlp convnet resnet20)",
    )
    parser.add_argument("--cores", type=count, help="physical cores to use (default: all, up to 8)")
    parser.add_argument("--rounds", type=count, default=3, help="turns for each contestant (default: 3)")
    parser.add_argument("--seconds", type=duration, default=3.0, help="length of a turn at Tutti's speed (default: 3)")
    parser.add_argument("--compile", action="store_true", help="also try torch.compile, which is slow to start")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="cuda is one GPU (default: cpu)")
    parser.add_argument("--precision", choices=["fp32", "bf16", "fp64"], help="default: the run file's")
    parser.add_argument("--tf32", action="store_true", help="allow TF32 on both sides (default: the run file's)")
    parser.add_argument("--synthetic", action="store_true", help="train on random bytes, not the run file's data")
    options = parser.parse_args()
    if options.tf32 and options.device != "cuda":
        parser.error("--tf32 needs --device cuda")
    return options


if __name__ == "__main__":
    parse_options()

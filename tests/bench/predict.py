"""Times prediction beside PyTorch and ONNX Runtime, in turns on the same cores, and prints Markdown tables."""

import argparse
import json
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import yaml

import report
from contestants import KEEP_FREED_MEMORY, execute
from experiment import conduct, take_cores
from options import PROGRAM, ROOT, count, duration, run_file
from workload import Config, load_workload, placed

PEERS = ("PyTorch", "ONNX Runtime")
BATCHES = (64, 256)
CALLERS = 16
FASHION_SAMPLES = 60_000

Turn = Callable[[], Config]


@dataclass(frozen=True)
class Model:
    config: Config
    folder: Path
    cores: int
    seconds: float

    def train_and_export(self) -> None:
        job = self.folder.with_suffix(".yaml")
        job.write_text(yaml.safe_dump(self.config | {"train": {"iterations": 20}, "output": str(self.folder)}))
        execute([PROGRAM, "train", str(job)], {})
        execute([PROGRAM, "export", str(self.folder), "--onnx", str(self.folder / "model.onnx")], {})

    def library(self, samples: int, callers: int = 1, max_batch: int = 0, replicas: int = 1) -> Config:
        numbers = map(str, (replicas, max_batch, callers, samples, self.seconds))
        caller = Path(PROGRAM).parent / "tests/tutti_predict_load"
        return dict(json.loads(execute([str(caller), str(self.folder), *numbers], {})))

    def command(self) -> Config:
        """From start to exit, with reading and writing the files."""
        files = ["--data", self.config["data"]["train"], "--out", str(self.folder / "out.h5"), "--overwrite"]
        start = time.perf_counter()
        execute([PROGRAM, "predict", str(self.folder), *files], {})
        return {"samples_per_second": FASHION_SAMPLES / (time.perf_counter() - start)}

    def peer(self, name: str, samples: int) -> Config:
        job = {"peer": name, "samples": samples, "threads": self.cores, "seconds": self.seconds, "config": self.config}
        job |= {"onnx": str(self.folder / "model.onnx"), "shape": self.config["data"]["input"].get("shape", [28, 28])}
        script = str(ROOT / "tests/bench/predict_peer.py")
        return dict(json.loads(execute([sys.executable, script], KEEP_FREED_MEMORY, json.dumps(job))))


def best_turns(contestants: dict[str, list[Turn]], rounds: int) -> dict[str, Config]:
    """Each contestant's fastest, over its settings and the rounds."""
    results: dict[str, list[Config]] = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, turns in contestants.items():
            results[name] += [turn() for turn in turns]
    return {name: max(turns, key=lambda turn: turn["samples_per_second"]) for name, turns in results.items()}


def print_table(title: str, results: dict[str, Config], base: str, with_latency: bool) -> None:
    titles = ["Samples/s", "Ratio", *(["Median ms", "99th percentile"] if with_latency else [])]
    print(f"\n{report.line(title, *titles)}\n|---|{'--:|' * len(titles)}")
    for name, turn in results.items():
        speed = turn["samples_per_second"]
        latency = [f"{1000 * turn[key]:.3f}" for key in ("median", "p99") if with_latency]
        print(report.line(name, f"{speed:,.0f}", f"{speed / results[base]['samples_per_second']:.2f}", *latency))


def measure(options: argparse.Namespace, scratch: Path) -> None:
    cores = take_cores(options.cores)
    models = {}
    for name in ("convnet", "mlp"):
        config = placed(load_workload(run_file(name), cores), "cpu", None, False)
        models[name] = Model(config, scratch / name, cores, options.seconds)
        models[name].train_and_export()

    convnet, mlp = models.values()
    contestants: dict[str, list[Turn]] = {
        "`tutti predict`": [convnet.command],
        "`Predictor`": [partial(convnet.library, size, max_batch=size) for size in BATCHES],
    }
    contestants |= {peer: [partial(convnet.peer, peer, size) for size in BATCHES] for peer in PEERS}
    batches = best_turns(contestants, options.rounds)
    print_table("convnet in batches", batches, "PyTorch", with_latency=False)

    for name, model in models.items():
        contestants = {"`Predictor`": [partial(model.library, 1)]}
        contestants |= {peer: [partial(model.peer, peer, 1)] for peer in PEERS}
        print_table(f"{name}, one sample a call", best_turns(contestants, options.rounds), "PyTorch", with_latency=True)

    contestants = {
        name: [partial(mlp.library, 1, CALLERS, max_batch, replicas) for replicas in sorted({1, cores})]
        for name, max_batch in (("One at a time", 1), ("Merged", 0))
    }
    print_table(f"mlp, {CALLERS} callers", best_turns(contestants, options.rounds), "One at a time", with_latency=True)
    print("\n" + report.setting([batches[peer]["software"] for peer in PEERS], cores))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, epilog="It needs a build with -DTUTTI_TESTS=ON.")
    parser.add_argument("--cores", type=count, help="physical cores to use (default: all, up to 8)")
    parser.add_argument("--rounds", type=count, default=3, help="turns for each setting (default: 3)")
    parser.add_argument("--seconds", type=duration, default=1, help="of a turn (default: 1)")
    return parser.parse_args()


if __name__ == "__main__":
    sys.exit(conduct(measure, parse_options()))

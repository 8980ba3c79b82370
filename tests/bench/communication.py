"""What averaging costs within a node and over a capped link, as Markdown tables. Needs two cores, and iproute2."""

import argparse
import json
import os
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import yaml

import link
import report
from contestants import Log, PyTorch, Tutti, execute, total
from experiment import conduct, runnable, take_cores
from options import ROOT, count, duration, run_file
from workload import Config, load_workload, placed

PAIR = Tutti(ranks=2, threads=1)
LOCAL = {"average": "parameters", "every": 32}
STRATEGIES: list[Config] = [
    {},
    {"compression": "bf16"},
    {"shard_optimizer": True},
    {"compression": "powersgd", "warmup": 10},
    {"every": 8},
    LOCAL,
    LOCAL | {"every": "auto"},
    LOCAL | {"compression": "bf16"},
    LOCAL | {"outer": True},
]


def workload(name: str) -> Config:
    return placed(load_workload(run_file(name), PAIR.ranks), "cpu", None, False)


def label(sync: Config) -> str:
    return "`" + yaml.safe_dump(sync, default_flow_style=True, sort_keys=False, width=200).strip() + "`"


def header(*titles: str) -> None:
    print("\n" + report.line(*titles) + "\n|---|" + "--:|" * (len(titles) - 1))


def timed(tutti: Tutti, config: Config, seconds: float) -> Log:
    """Whole windows for about that long, of which Log.turn() is to skip the first."""
    sync = config.get("sync", {})
    window = sync.get("every", 1) if sync.get("every") != "auto" else 500
    config = config | {"sync": sync | {"warmup": 0}}
    trial = tutti.train(config, max(2, window))
    each = trial.events("iteration")[0][-window:]
    windows = max(2, round(seconds * 1000 / total(each, "iteration_ms")))
    return tutti.train(config, (1 + windows) * window)


def speed(log: Log) -> float:
    return log.turn(first_window(log)).samples_per_second


def first_window(log: Log) -> int:
    return int(next(event["iteration"] for event in log.events("iteration")[0] if "averaged_score" in event))


def mean_of(log: Log, field: str) -> float:
    return statistics.fmean(event[field] for rank in log.events("iteration") for event in rank[first_window(log) :])


def within_a_node(options: argparse.Namespace) -> None:
    header("Workload", "One rank, samples/s", "Two ranks", "Efficiency, median", "Range", "Wait", "Transfer")
    cores = sorted(os.sched_getaffinity(0))
    for name in ("mlp", "convnet", "gpt-small"):
        config = runnable(run_file(name), PAIR.ranks, "cpu", options.scratch)
        half = config | {"data": config["data"] | {"batch_size": config["data"]["batch_size"] // 2}}
        pairs, logs = [], []
        for turn in range(options.rounds):
            os.sched_setaffinity(0, [cores[turn % 2]])
            alone = speed(timed(Tutti(1, 1), half, options.seconds))
            os.sched_setaffinity(0, cores)
            logs.append(timed(PAIR, config, options.seconds))
            pairs.append((alone, speed(logs[-1])))
        shares = [two / (2 * one) for one, two in pairs]
        speeds = [f"{statistics.median(column):,.0f}" for column in zip(*pairs, strict=True)]
        cells = [name, *speeds, f"{statistics.median(shares):.0%}", f"{min(shares):.0%} to {max(shares):.0%}"]
        for field in ("wait_ms", "transfer_ms"):
            cells.append(f"{statistics.median(mean_of(log, field) / mean_of(log, 'iteration_ms') for log in logs):.1%}")
        print(report.line(*cells), flush=True)


def accuracies(sync: Config, seeds: int) -> list[float]:
    """Of the whole run in configs/."""
    config = workload("mlp")
    whole = yaml.safe_load(run_file("mlp").read_text())
    config["data"]["validation"] = str(ROOT / whole["data"]["validation"])
    iterations = whole["train"]["epochs"] * -(-60_000 // config["data"]["batch_size"])
    logs = [PAIR.train(config | {"sync": sync, "seed": seed}, iterations) for seed in range(seeds)]
    return [log.events("validation")[0][-1]["accuracy"] for log in logs]


def strategies(options: argparse.Namespace) -> None:
    config = workload("mlp")
    link.connect(PAIR.ranks, 1000)
    peer = PyTorch(PAIR.ranks, 1, compiled=False).run(config, 20, warmup=3).samples_per_second
    header("`sync`", "KiB a rank sends an iteration", "Samples/s", "Over DDP", "Accuracy", "Range")
    print(report.line("PyTorch DDP", "", f"{peer:,.0f}", "1.0", "", ""))
    for sync in STRATEGIES:
        link.connect(PAIR.ranks, 1000)
        log = timed(PAIR, config | {"sync": sync}, options.seconds)
        cells = [
            label(sync),
            f"{mean_of(log, 'sent_bytes') / 1024:,.0f}",
            f"{speed(log):,.0f}",
            f"{speed(log) / peer:.1f}",
        ]
        if sync.get("every") == "auto":
            cells[0] += f", which chose {first_window(log)}"
        if options.seeds:
            # Once the period is fixed, the link's speed does not change the result.
            link.connect(PAIR.ranks, None)
            scores = accuracies(sync | {"every": first_window(log)}, options.seeds)
            cells += [f"{statistics.mean(scores):.2%}", f"{100 * (max(scores) - min(scores)):.2f}"]
        print(report.line(*cells), flush=True)


def overlap(options: argparse.Namespace) -> None:
    config = workload("convnet")
    link.connect(PAIR.ranks, None)
    free = timed(PAIR, config | {"sync": {"overlap": False}}, 1)
    backward_ms = mean_of(free, "compute_ms") * 2 / 3
    megabits = round(PAIR.ranks * mean_of(free, "sent_bytes") * 8 / backward_ms / 1000)
    link.connect(PAIR.ranks, megabits)
    logs: dict[bool, list[Log]] = {False: [], True: []}
    for _ in range(options.rounds):
        for overlaps, turns in logs.items():
            turns.append(timed(PAIR, config | {"sync": {"overlap": overlaps}}, options.seconds))
    header(f"convnet at {megabits:,} Mbit/s", "Samples/s, median", "Range", "Compute ms", "Transfer ms")
    for overlaps, turns in logs.items():
        speeds = sorted(map(speed, turns))
        times = (statistics.median(mean_of(log, field) for log in turns) for field in ("compute_ms", "transfer_ms"))
        cells = [f"{statistics.median(speeds):,.0f}", f"{speeds[0]:,.0f} to {speeds[-1]:,.0f}"]
        print(report.line(label({"overlap": overlaps}), *cells, *(f"{time:.1f}" for time in times)))


def predicted_speed(config: Config) -> float:
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        yaml.safe_dump(config | {"train": {"iterations": 1000}}, file)
        launcher = [str(ROOT / "launch/tutti-mpirun"), f"--ranks-per-node={PAIR.ranks}"]
        table = json.loads(execute([*launcher, "scaling", file.name, "--json"], {"OMP_NUM_THREADS": "1"}))
    return float(table["predictions"][0]["samples_per_second"])


def model(options: argparse.Namespace) -> None:
    header("Workload", "Mbit/s", "Predicted samples/s", "Measured", "Error")
    cases: list[tuple[str, Config]] = [("mlp", {}), ("mlp", LOCAL | {"compression": "bf16"}), ("convnet", {})]
    for name, sync in cases:
        config = workload(name) | {"sync": sync}
        for megabits in (100, 1000, None):
            link.connect(PAIR.ranks, megabits)
            predicted, measured = predicted_speed(config), speed(timed(PAIR, config, options.seconds))
            cells = [f"{megabits:,}" if megabits else "no cap", f"{predicted:,.0f}", f"{measured:,.0f}"]
            print(report.line(f"{name} {label(sync)}", *cells, f"{predicted / measured - 1:+.0%}"), flush=True)


PARTS: dict[str, Callable[[argparse.Namespace], None]] = {
    "node": within_a_node,
    "strategies": strategies,
    "overlap": overlap,
    "model": model,
}


def measure(options: argparse.Namespace, scratch: Path) -> None:
    options.scratch = scratch
    take_cores(PAIR.ranks)
    if options.part != "node":
        link.enter_own_network()
    PARTS[options.part](options)
    print("\n" + report.setting([PAIR.train(workload("mlp"), 1).software()], PAIR.ranks))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--rounds", type=count, default=5, help="for node and overlap (default: 5)")
    parser.add_argument("--seconds", type=duration, default=2, help="of a turn (default: 2)")
    parser.add_argument(
        "--seeds", type=int, default=3, help="whole runs of each strategy, for its accuracy (default: 3)"
    )
    return parser.parse_args()


if __name__ == "__main__":
    sys.exit(conduct(measure, parse_options()))

"""Formats the results as Markdown."""

import math
import statistics
from collections.abc import Iterable, Sequence

import machine
from contestants import Contestant, PyTorch, Turn

Results = dict[Contestant, list[Turn]]

HEADER = (
    "| Workload | Contestant | Samples/s | Spread | Ratio to PyTorch's best | ETL | Peak MiB a rank |\n"
    "|---|---|--:|--:|--:|--:|--:|"
)


def speed(turn: Turn) -> float:
    return turn.samples_per_second


def spread(turns: list[Turn]) -> str:
    return f"{1 - min(map(speed, turns)) / max(map(speed, turns)):.0%}"


def memory(turn: Turn) -> str:
    return "" if turn.peak_memory_bytes is None else f"{turn.peak_memory_bytes / 2**20:.0f}"


def cost_and_error(pairs: Iterable[Sequence[float]]) -> tuple[str, str]:
    """How much more the second of a pair takes, as a geometric mean, and twice its standard error."""
    costs = [math.log(on / off) for off, on in pairs]
    error = 2 * statistics.stdev(costs) / math.sqrt(len(costs))
    return f"{math.expm1(statistics.fmean(costs)):+.1%}", f"{error:.1%}"


def line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def rows(workload: str, results: Results) -> str:
    to_beat = max(speed(turn) for who, turns in results.items() if isinstance(who, PyTorch) for turn in turns)
    lines = []
    for who, turns in results.items():
        best = max(turns, key=speed)
        cells = [
            workload,
            str(who),
            f"{speed(best):,.0f}",
            spread(turns),
            f"{speed(best) / to_beat:.2f}",
            "" if best.etl_share is None else f"{best.etl_share:.1%}",
            memory(best),
        ]
        lines.append(line(*cells))
    return "\n".join(lines)


def setting(software: list[str], cores: int) -> str:
    return (
        f"Hardware: {machine.processor()}; cores used: {cores}; memory: {machine.memory_gib():.0f} GiB.\n"
        f"Software: {'; '.join(dict.fromkeys(software))}."
    )


def footer(results: Results, cores: int, rounds: int) -> str:
    method = f"Each row is the best round of {rounds}. Spread is how far the slowest round fell below it."
    return f"\n{method}\n{setting([turns[0].software for turns in results.values()], cores)}"

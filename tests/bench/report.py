"""Formats the results as Markdown."""

import machine
from contestants import Contestant, PyTorch, Turn

Results = dict[Contestant, list[Turn]]

HEADER = (
    "| Workload | Contestant | Samples/s | Spread | Ratio to PyTorch's best | ETL | Peak MiB a rank |\n"
    "|---|---|--:|--:|--:|--:|--:|"
)


def speed(turn: Turn) -> float:
    return turn.samples_per_second


def rows(workload: str, results: Results) -> str:
    to_beat = max(speed(turn) for who, turns in results.items() if isinstance(who, PyTorch) for turn in turns)
    lines = []
    for who, turns in results.items():
        best = max(turns, key=speed)
        cells = [
            workload,
            str(who),
            f"{speed(best):,.0f}",
            f"{1 - min(map(speed, turns)) / speed(best):.0%}",
            f"{speed(best) / to_beat:.2f}",
            "" if best.etl_share is None else f"{best.etl_share:.1%}",
            "" if best.peak_memory_bytes is None else f"{best.peak_memory_bytes / 2**20:.0f}",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def footer(results: Results, cores: int, rounds: int) -> str:
    software = dict.fromkeys(turns[0].software for turns in results.values())
    return (
        f"\nEach row is the best round of {rounds}. Spread is how far the slowest round fell below it.\n"
        f"Hardware: {machine.processor()}; cores used: {cores}; memory: {machine.memory_gib():.0f} GiB.\n"
        f"Software: {'; '.join(software)}."
    )

#!/usr/bin/python3
"""Times a step on a sparse table and on one with more rows, in turns, and prints a Markdown table."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

import report
import synthetic
from contestants import Turn
from experiment import conduct, iterations_in, lay_out
from options import count, tutti_parser
from workload import BadWorkloadError, Config, load_workload, placed, table_of


def parse_options() -> argparse.Namespace:
    parser = tutti_parser(__doc__, workload="embedding", rounds=3, seconds=3)
    parser.add_argument("--factor", type=count, default=10, help="how many times the rows (default: 10, for 7.7 GB)")
    return parser.parse_args()


def with_rows(config: Config, rows: int) -> Config:
    return config | {"model": [{"embedding": table_of(config) | {"rows": rows}}, *config["model"][1:]]}


def variants(config: Config, factor: int, scratch: Path) -> list[tuple[str, Config]]:
    """The first has the run file's table. The last touches as many rows as the others, but all over the large table."""
    ids = synthetic.inputs_for(config)
    if not table_of(config).get("sparse") or not isinstance(ids, synthetic.Zipf):
        raise BadWorkloadError("the model must start with an embedding that has `sparse: true` and over 256 rows")
    same = synthetic.substitute(config, scratch)
    spread = synthetic.substitute(config, scratch, inputs=replace(ids, stride=factor))
    return [
        ("Zipf-like", same),
        ("The same", with_rows(same, factor * ids.rows)),
        (f"The same, times {factor}", with_rows(spread, factor * ids.rows)),
    ]


def row(ids: str, config: Config, turns: list[Turn], baseline: float) -> str:
    best = max(turns, key=report.speed)
    return report.line(
        f"{table_of(config)['rows']:,}",
        ids,
        f"{1000 * config['data']['batch_size'] / report.speed(best):.3f}",
        report.spread(turns),
        f"{baseline / report.speed(best):.2f}",
        report.memory(best),
    )


def measure(options: argparse.Namespace, scratch: Path) -> None:
    tutti = lay_out(options)
    config = placed(load_workload(options.workload, tutti.ranks), options.device, None, False)
    tables = variants(config, options.factor, scratch)
    iterations = iterations_in(options.seconds, tutti, tables[0][1])
    results: list[list[Turn]] = [[] for _ in tables]
    for number in range(1, options.rounds + 1):
        for (ids, variant), turns in zip(tables, results, strict=True):
            turns.append(tutti.run(variant, iterations))
            print(f"round {number}: {ids}: {report.speed(turns[-1]):,.0f} samples/s", file=sys.stderr)

    baseline = max(map(report.speed, results[0]))
    print("| Rows | Ids | ms a step | Spread | Ratio to the first | Peak MiB a rank |\n|--:|---|--:|--:|--:|--:|")
    for (ids, variant), turns in zip(tables, results, strict=True):
        print(row(ids, variant, turns, baseline))
    print(f"\n{options.workload.stem}; {tutti}; {iterations:,} iterations a turn.", end="")
    print(report.footer({tutti: results[0]}, tutti.ranks * tutti.threads, options.rounds))


if __name__ == "__main__":
    sys.exit(conduct(measure, parse_options()))

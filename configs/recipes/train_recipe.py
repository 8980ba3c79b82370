"""Trains a recipe's run file from the start, and prints its score: the last validation's `train.metric`."""

import argparse
import sys
from typing import Any

import yaml

import tutti


def setting(text: str) -> tuple[str, Any]:
    key, value = text.split("=", 1)
    return key, yaml.safe_load(value)


def score(run: tutti.Run) -> tuple[str, float | None]:
    metric = yaml.safe_load((run.folder / "run.yaml").read_text())["train"]["metric"]
    validation = run.events("validation")[-1]
    return metric, (validation | validation["metrics"])[metric]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_file")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--set", type=setting, action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    try:
        run = tutti.train(options.run_file, ranks=options.ranks, set=dict(options.set), overwrite=True)
    except tutti.TuttiError as error:
        sys.exit(f"recipe: error: {error}")
    metric, value = score(run)
    print(f"score: {metric} {'null' if value is None else format(value, '.4g')}")


if __name__ == "__main__":
    main()

"""Checks that a training run went where it was sent, and ended with the same weights as another."""

import json
import math
import re
import struct
from array import array
from pathlib import Path

from steps import StepFailedError

TOLERANCE = 1e-4


def read_weights(run: Path) -> dict[str, "array[float]"]:
    content = (run / "model.safetensors").read_bytes()
    (length,) = struct.unpack_from("<Q", content)
    header, body = json.loads(content[8 : 8 + length]), content[8 + length :]
    header.pop("__metadata__", None)
    return {name: array("f", body[slice(*entry["data_offsets"])]) for name, entry in header.items()}


def check_start(run: Path, backend: str, ranks: int, collectives: str | None) -> None:
    for rank in range(ranks):
        events = map(json.loads, (run / f"metrics/rank-{rank}.jsonl").read_text().splitlines())
        start = next(event for event in events if event["event"] == "start")
        if (start["backend"], start["ranks"]) != (backend, ranks):
            raise StepFailedError(f"ran on {start['backend']} with {start['ranks']} ranks")
        if collectives and not re.match(collectives, str(start.get("collectives")), re.IGNORECASE):
            raise StepFailedError(f"reduced through {start.get('collectives')}, not {collectives}")


def compare_weights(run: Path, reference: Path) -> str:
    if not (reference / "model.safetensors").exists():
        raise StepFailedError(f"trained, but {reference.name} left no weights to compare with")
    found, worst = read_weights(run), 0.0
    for name, expected in read_weights(reference).items():
        difference = math.dist(found[name], expected) / math.hypot(*expected)
        if not difference <= TOLERANCE:  # NaN fails too.
            raise StepFailedError(f"{name} differs from {reference.name} by {difference:.1e} of its norm")
        worst = max(worst, difference)
    return f"weights within {worst:.1e} of {reference.name}"

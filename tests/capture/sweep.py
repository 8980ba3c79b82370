"""Captures models from published catalogues, each with capture's own check against PyTorch. It is not part of CI.

    PYTHONPATH=build/python python tests/capture/sweep.py results.jsonl [CATALOGUE | CATALOGUE/MODEL]...

Models that the results file has already are skipped, unless they are named or --retry is given.
"""

import argparse
import collections
import contextlib
import io
import json
import multiprocessing
import os
import signal
import tempfile
import time
import warnings
from pathlib import Path

import torch

import tutti
from catalogues import CATALOGUES


def attempt(make, sender):
    os.setpgid(0, 0)  # A timeout also ends the program that capture starts.
    torch.manual_seed(0)
    try:
        case = make()
    except Exception as error:
        sender.send(("unbuilt", f"{type(error).__name__}: {error}"))
        return
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            tutti.capture(case.model, Path(folder, "m"), example=case.example, inputs=case.inputs, loss=case.loss)
            outcome = ("captured", printed.getvalue().split(": ", 2)[-1])
        except Exception as error:
            outcome = (
                "refused" if "cannot be captured" in str(error) else "failed",
                f"{type(error).__name__}: {error}",
            )
    sender.send(outcome)


def in_own_process(make, seconds):
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=attempt, args=(make, sender))
    process.start()
    sender.close()
    try:
        if receiver.poll(seconds):
            return receiver.recv()
        os.killpg(process.pid, signal.SIGKILL)
        return "failed", f"no result in {seconds} s"
    except EOFError:
        return "failed", "the process died"
    finally:
        process.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("chosen", nargs="*", default=list(CATALOGUES))
    parser.add_argument("--retry", action="store_true", help="try again what was not captured")
    parser.add_argument("--timeout", type=float, default=240, help="seconds for each model")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    assert tutti.capture  # Its modules load once, before the forks.
    records = map(json.loads, args.results.read_text().splitlines()) if args.results.exists() else ()
    outcomes = {record["model"]: record["outcome"] for record in records}
    for catalogue in dict.fromkeys(name.split("/")[0] for name in args.chosen):
        for short_name, make in CATALOGUES[catalogue]().items():
            name = f"{catalogue}/{short_name}"
            is_due = name not in outcomes or (args.retry and outcomes[name] != "captured")
            if name in args.chosen or (catalogue in args.chosen and is_due):
                began = time.monotonic()
                outcomes[name], text = in_own_process(make, args.timeout)
                record = {
                    "model": name,
                    "outcome": outcomes[name],
                    "seconds": round(time.monotonic() - began),
                    "text": text,
                }
                with args.results.open("a") as file:
                    print(json.dumps(record), file=file)
                print(*(" ".join(str(value).split())[:600] for value in record.values()), flush=True)
    for catalogue in CATALOGUES:
        counts = collections.Counter(outcome for name, outcome in outcomes.items() if name.startswith(f"{catalogue}/"))
        print(catalogue, dict(counts))


if __name__ == "__main__":
    main()

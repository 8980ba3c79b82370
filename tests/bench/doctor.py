#!/usr/bin/python3
"""Causes faults for real on two cores, asks the doctor, tries its fix, and prints a Markdown table.

Exits with 1 if it missed a fault, or found one that is not there. A fault takes about 20 s, and a healthy job 10 s.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import h5py
import yaml

import link
import report
import synthetic
from contestants import Log, read_events
from doctor_cases import DELAYS, Case, faults, healthy
from experiment import conduct, take_cores
from options import PROGRAM, duration, run_file
from workload import Config, load_workload, placed

CORES = 2


class Clinic:
    def __init__(self, scratch: Path, seconds: float) -> None:
        self.scratch, self.seconds = scratch, seconds
        self.delays = scratch / "delays.so"
        subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", self.delays], input=DELAYS, text=True, check=True)

    def write_job(self, case: Case) -> None:
        config = placed(load_workload(run_file(case.workload), CORES), "cpu", None, False)
        config = synthetic.substitute(config, self.scratch, max_batches=256)
        if case.compressed:
            packed = self.scratch / "gzip.h5"
            with h5py.File(config["data"]["train"]) as plain, h5py.File(packed, "w") as file:
                images = plain["images"][:] // 16
                file.create_dataset("images", data=images, chunks=(1024, *images.shape[1:]), compression="gzip")
                file["labels"] = plain["labels"][:]
            config["data"]["train"] = str(packed)
        rest = {"train": {"epochs": 1000}, "checkpoint": False, "output": "out"}
        (self.scratch / "job.yaml").write_text(yaml.safe_dump(config | rest))

    def run(self, case: Case, command: str, flags: str) -> str:
        words = [*shlex.split(case.launcher), PROGRAM, command, "job.yaml", *shlex.split(f"{case.flags} {flags}")]
        variables = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"} | case.variables
        variables |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
        variables["TUTTI_MEASUREMENTS"] = "measurements.json"
        if any(name.startswith("SLOW_") for name in case.variables):
            variables["LD_PRELOAD"] = str(self.delays)
        with (
            subprocess.Popen(words, cwd=self.scratch, env=variables, stdout=subprocess.PIPE, text=True) as job,
            case.disturbance(job.pid),
        ):
            output = job.communicate()[0]
        if job.returncode != 0:
            raise subprocess.CalledProcessError(job.returncode, words)
        return output

    def examine(self, case: Case) -> tuple[list[Config], Config]:
        findings = json.loads(self.run(case, "doctor", "--json"))["findings"]
        return findings, json.loads((self.scratch / "measurements.json").read_text())

    def speed(self, case: Case, iteration_seconds: float) -> float:
        """Of an ordinary run, in whole windows."""
        settings = dict(word.split("=", 1) for word in shlex.split(case.flags) if "=" in word)
        window = int(settings.get("sync.every", 1))
        warmup = max(window, 2)
        iterations = warmup + window * max(2, round(self.seconds / iteration_seconds / window))
        self.run(case, "train", f"--overwrite --set train.iterations={iterations}")
        ranks = [read_events(path) for path in sorted(self.scratch.glob("out/metrics/*.jsonl"))]
        return Log(ranks, 0, False, {}).turn(warmup).samples_per_second

    def try_fix(self, case: Case, finding: Config, measurements: Config) -> str:
        """The estimated and the real ratio of speeds, and what the ordinary run found."""
        iteration = measurements["ranks"][0]["pace"]["iteration"]
        ratio = 1 + (finding["gain"] or 0)
        before = self.speed(case, iteration)
        ordinary = names(json.loads((self.scratch / "out/findings.json").read_text())["findings"])
        # A larger batch makes a longer iteration.
        is_batch = finding["check"] == "batch-size"
        growth = int(finding["fix"].split("=")[-1]) / measurements["batch_size"] if is_batch else 1
        after = self.speed(case.fixed(finding["fix"]), iteration * growth / ratio)
        estimate = "" if finding["gain"] is None else f"{ratio:.2f}"
        return " | ".join([f"`{finding['fix'].split('  #')[0]}`", estimate, f"{after / before:.2f}", listed(ordinary)])


def names(findings: list[Config]) -> list[str]:
    return [finding["check"] + ("" if finding["rank"] is None else f":{finding['rank']}") for finding in findings]


def listed(checks: list[str]) -> str:
    return ", ".join(checks) or "nothing"


def measure(options: argparse.Namespace, scratch: Path) -> None:
    clinic = Clinic(scratch, options.seconds)
    print("| Job | Found | Seconds | Fix | Estimated ratio | Real ratio | An ordinary run found |")
    print("|---|---|--:|---|--:|--:|---|")
    for name, case in options.cases.items():
        if case.megabits:
            link.connect(CORES, case.megabits)
        clinic.write_job(case)
        start = time.perf_counter()
        findings, measurements = clinic.examine(case)
        seconds = time.perf_counter() - start
        found = names(findings)
        if options.save:
            record = {"expected": sorted(case.expected), **measurements}
            (options.save / f"{name}.json").write_text(json.dumps(record, separators=(",", ":")) + "\n")
        cure = " | | | "
        if case.expected and case.expected[0] in found and not options.no_fixes:
            cure = clinic.try_fix(case, findings[found.index(case.expected[0])], measurements)
        is_right = sorted(found) == sorted(case.expected)
        options.mistakes += not is_right
        verdict = listed(found) + ("" if is_right else f" **instead of {listed(list(case.expected))}**")
        print(report.line(name, verdict, f"{seconds:.0f}", cure), flush=True)
    print("\n" + report.setting([subprocess.check_output([PROGRAM, "--version"], text=True).strip()], CORES))


def parse_options() -> argparse.Namespace:
    cases = healthy() | faults()  # the capped link comes last, since it stays
    groups = {"healthy": list(healthy()), "faults": list(faults())} | {name: [name] for name in cases}
    parser = argparse.ArgumentParser(description=__doc__, epilog="TUTTI names the program (default: build/tutti).")
    parser.add_argument("jobs", nargs="+", choices=groups, metavar="JOB", help=", ".join(groups))
    parser.add_argument("--seconds", type=duration, default=3, help="of a run without and with the fix (default: 3)")
    parser.add_argument("--no-fixes", action="store_true", help="only ask the doctor")
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="keep the measurements, as in tests/doctor")
    options = parser.parse_args(namespace=argparse.Namespace(mistakes=0))
    chosen = {name for job in options.jobs for name in groups[job]}
    options.cases = {name: case for name, case in cases.items() if name in chosen}
    return options


def main() -> int:
    options = parse_options()
    if any(case.megabits for case in options.cases.values()):
        link.enter_own_network()
    take_cores(CORES)
    if options.save:
        options.save.mkdir(parents=True, exist_ok=True)
    return conduct(measure, options) or min(int(options.mistakes), 1)


if __name__ == "__main__":
    sys.exit(main())

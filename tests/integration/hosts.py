"""Runs programs other than Tutti's own, such as those of tests/library."""

import subprocess

import pytest

from harness import PROGRAM, command

BUILD = PROGRAM.parent


def built(name):
    if not (BUILD / "tests" / name).exists():
        pytest.skip(f"built without {name}")
    return BUILD / "tests" / name


def run_program(tutti, program, *words, env=None, **launch):
    launcher = command(**launch)[:-1]
    with tutti.start([*launcher, str(program), *map(str, words)], env) as process:
        return tutti.finish(process)


def run_sanitized(tutti, program, *words):
    # ThreadSanitizer's older run-times cannot cope with all of a new kernel's address randomisation.
    fixed = ["setarch", "-R"]
    if subprocess.run([*fixed, "true"], capture_output=True, check=False).returncode != 0:
        pytest.skip("address randomisation cannot be switched off here, which ThreadSanitizer needs")
    result = run_program(tutti, program, *words, wrapper=fixed)
    if "FATAL: ThreadSanitizer" in result.stderr:
        pytest.skip(f"ThreadSanitizer cannot start here: {result.stderr}")
    return result

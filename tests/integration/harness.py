"""Runs the program as a user would, in a folder of its own, and reads what it leaves."""

import contextlib
import json
import os
import re
import subprocess
import threading
from dataclasses import dataclass
from pathlib import Path

import h5py
import pytest
import yaml

import weights

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = Path(os.environ.get("TUTTI") or ROOT / "build" / "tutti").resolve()
MODULE_ON_HOST = PROGRAM.parent / "tests" / "libtutti_cuda_on_host.so"
TIMEOUT_SECONDS = 60
ERROR_PREFIX = "tutti: error: "
# The caller's settings of these would change what the tests observe.
HIDDEN_VARIABLES = ("OMP_", "BLIS_", "TUTTI_", "HDF5_USE_FILE_LOCKING")


def command(*arguments, ranks=1, mpirun=None, wrapper=()):
    """One rank starts directly, unless `mpirun` gives a list of launcher flags, which may be empty."""
    launcher = []
    if ranks > 1 or mpirun is not None:
        launcher = ["mpirun", "-n", ranks, *(["--oversubscribe"] if ranks > 1 else []), *(mpirun or [])]
    return [str(word) for word in (*launcher, *wrapper, PROGRAM, *arguments)]


def stand_in(gpus=1):
    """The environment in which the CUDA module runs on the host."""
    if not MODULE_ON_HOST.exists():
        pytest.skip("built without the CUDA toolkit, or without the tests")
    return {"TUTTI_CUDA_MODULE": str(MODULE_ON_HOST), "TUTTI_STAND_IN_GPUS": str(gpus)}


def stop(process):
    # TERM first, so that mpirun takes its ranks with it.
    process.terminate()
    try:
        process.wait(10)
    except subprocess.TimeoutExpired:
        process.kill()


def mentions(text, fact):
    """Whole words and numbers only: `row 1` is not found in `row 17`."""

    def edge(character):
        return "[0-9]" if character.isdigit() else "[A-Za-z]" if character.isalpha() else "(?!)"

    return re.search(f"(?<!{edge(fact[0])}){re.escape(fact)}(?!{edge(fact[-1])})", text) is not None


def refuse_constant(name):
    raise ValueError(f"{name} is not JSON")


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str

    @property
    def text(self):
        return self.stdout + self.stderr

    def assert_done(self):
        assert self.status == 0, self.text
        assert ERROR_PREFIX not in self.text
        return self

    def assert_error(self, *facts, status=2):
        assert self.status == status, self.text
        assert self.stderr.count(ERROR_PREFIX) == 1, self.text
        assert ERROR_PREFIX not in self.stdout
        assert "HDF5-DIAG" not in self.text
        # mpirun's banner starts with a rule of dashes.
        message = self.stderr.split(ERROR_PREFIX)[1].split("-" * 20)[0]
        assert message.strip()
        assert [fact for fact in facts if not mentions(message, fact)] == [], message


@dataclass
class Run:
    """A finished training run."""

    result: Result
    output: Path

    @property
    def weights(self):
        return weights.load(self.output / "model.safetensors")

    @property
    def run_file(self):
        return yaml.safe_load((self.output / "run.yaml").read_text("utf-8"))

    def events(self, kind=None, rank=0):
        lines = (self.output / "metrics" / f"rank-{rank}.jsonl").read_bytes().splitlines()
        events = [json.loads(line, parse_constant=refuse_constant) for line in lines]
        return [event for event in events if kind in (None, event["event"])]

    def event(self, kind, rank=0):
        (only,) = self.events(kind, rank)
        return only

    def column(self, field, kind="iteration", rank=0):
        return [event[field] for event in self.events(kind, rank)]


class Tutti:
    """Paths are relative to `folder`, so that a message never matches by way of the folder's own name."""

    def __init__(self, folder):
        assert PROGRAM.is_file(), f"{PROGRAM} is missing: build it, or set TUTTI"
        self.folder = folder
        self.runs = 0

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)

    def write_job(self, config):
        """Validation on `train.h5` gets a copy of it, since Tutti refuses one file for both."""
        data = config.get("data")
        if isinstance(data, dict) and data.get("train") == data.get("validation") == "train.h5":
            config = config | {"data": data | {"validation": self.copy_of("train.h5")}}
        # The trip through JSON keeps PyYAML from writing anchors and tuples.
        self.write("job.yaml", yaml.safe_dump(json.loads(json.dumps(config)), sort_keys=False, allow_unicode=True))

    def copy_of(self, name):
        """A copy that is up to date is left alone, so that a resumed run finds it unchanged."""
        original, copy = self.folder / name, self.folder / f"copy-of-{name}"
        if original.exists() and not (copy.exists() and copy.read_bytes() == original.read_bytes()):
            copy.write_bytes(original.read_bytes())
        return copy.name

    def write_data(self, features, labels, name="train.h5", **storage):
        with h5py.File(self.folder / name, "w") as file:
            file.create_dataset("features", data=features, **storage)
            file["labels"] = labels

    def write_weights(self, tensors):
        """Returns the `init` section that loads them."""
        self.write("start.safetensors", weights.encode(tensors))
        return {"weights": "start.safetensors"}

    @contextlib.contextmanager
    def start(self, words, env=None, **options):
        """A running process, which outlives neither the block nor the timeout."""
        variables = {name: value for name, value in os.environ.items() if not name.startswith(HIDDEN_VARIABLES)}
        variables |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
        # Tests get a GPU or bf16 units only if they ask. None removes a variable.
        variables |= {"CUDA_VISIBLE_DEVICES": "", "TUTTI_BF16_UNITS": "none", **(env or {})}
        variables = {name: value for name, value in variables.items() if value is not None}
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        hung = threading.Event()
        with subprocess.Popen(words, cwd=self.folder, env=variables, **options) as process:

            def give_up():
                hung.set()
                stop(process)

            watchdog = threading.Timer(TIMEOUT_SECONDS, give_up)
            watchdog.start()
            try:
                yield process
            finally:
                watchdog.cancel()
                stop(process)
        if hung.is_set():
            pytest.fail(f"still running after {TIMEOUT_SECONDS} s: {' '.join(words)}")

    @staticmethod
    def finish(process):
        # Text mode would hide carriage returns.
        stdout, stderr = ((stream or b"").decode(errors="replace") for stream in process.communicate())
        return Result(process.returncode, stdout, stderr)

    def __call__(self, *arguments, env=None, **launch):
        with self.start(command(*arguments, **launch), env) as process:
            return self.finish(process)

    def attempt(self, config, *flags, **launch):
        """Training that may fail, into `out` unless the config says otherwise."""
        self.write_job({"output": "out"} | config)
        return self("train", "job.yaml", *flags, **launch)

    def train(self, config, *flags, **launch):
        """Training that must succeed, into a new folder unless the config names one."""
        self.runs += 1
        config = {"output": f"out-{self.runs}"} | config
        return Run(self.attempt(config, *flags, **launch).assert_done(), self.folder / config["output"])

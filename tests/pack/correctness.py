"""The steps that test Tutti: the self-test, compute-sanitizer, and training on one rank and on two."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import agreement
from steps import Group, Step, StepFailedError

from options import ROOT

NEEDS_GPU = "needs a GPU"
MPIRUN = ["mpirun", "--oversubscribe", "--bind-to", "none"]
# Asks the driver, which obeys CUDA_VISIBLE_DEVICES as nvidia-smi does not.
COUNT_GPUS = """
import ctypes
cuda, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
cuda.cuInit(0)
cuda.cuDeviceGetCount(ctypes.byref(count))
print(count.value)
"""
# An epoch ends with a short batch.
WRITE_DATA = """
from pathlib import Path
from synthetic import Uniform, write
write(Path("agreement.h5"), 1000, Uniform([28, 28]), Uniform([], 10))
"""


def count_gpus() -> int:
    try:
        return int(
            subprocess.run([sys.executable, "-c", COUNT_GPUS], capture_output=True, timeout=20, check=True).stdout
        )
    except subprocess.SubprocessError:
        return 0


def settings(*pairs: str) -> list[str]:
    return [word for pair in pairs for word in ("--set", pair)]


def sanitizer_was_clean(output: str) -> str:
    if "ERROR SUMMARY: 0 errors" not in output:
        raise StepFailedError("compute-sanitizer did not report 0 errors")
    return "memcheck: 0 errors"


@dataclass(frozen=True)
class Correctness:
    device: str
    gpus: int
    scratch: Path

    def gpu_only(self, step: Step) -> Step:
        return step if self.device == "cuda" else replace(step, skip_because=NEEDS_GPU)

    def on_two_ranks(self, command: list[str], collectives: str) -> list[str]:
        if self.device == "cpu":
            return [*MPIRUN, "-n", "2", *command]
        command = [*command, *settings(f"gpu.collectives={collectives}")]
        if collectives == "mpi":
            return [*MPIRUN, "-n", "2", *command]
        if self.gpus > 1:
            return [*MPIRUN, "-n", "2", "env", "NCCL_DEBUG=INFO", *command]
        # NCCL refuses two ranks on one GPU, unless it takes them for two hosts.
        rank = ["-n", "1", "env", "NCCL_DEBUG=INFO", "NCCL_SOCKET_IFNAME=lo", "NCCL_IB_DISABLE=1"]
        return [*MPIRUN, *rank, "NCCL_HOSTID=tutti-0", *command, ":", *rank, "NCCL_HOSTID=tutti-1", *command]

    def route(self, collectives: str | None) -> str:
        if collectives != "nccl":
            return ""
        return "; two GPUs" if self.gpus > 1 else "; one GPU, over loopback"

    def train(self, name: str, device: str, reference: str | None, collectives: str | None = None) -> Step:
        command = ["tutti", "train", str(ROOT / "tests/pack/agreement.yaml")]
        command += settings(f"device={device}", f"output={name}")
        if collectives:
            # Several buckets on a GPU; on the CPU, MPI's own allreduce.
            on_gpu = settings("gpu.bucket_size=64KiB", "sync.timeout=20")
            command += on_gpu if device == "cuda" else settings("sync.shared_memory=false")
            command = self.on_two_ranks(command, collectives)

        def verify(_: str) -> str:
            run = self.scratch / name
            agreement.check_start(run, device, 2 if collectives else 1, collectives if device == "cuda" else None)
            return (
                agreement.compare_weights(run, self.scratch / reference) + self.route(collectives) if reference else ""
            )

        return Step(name, "train.log", 60, command, verify, is_basic=not collectives)

    def selftest(self, collectives: str | None = None) -> Step:
        command = ["tutti", "selftest", "--device", self.device]
        if not collectives:
            return Step("selftest", "selftest.log", 180, command)
        return Step(f"selftest-{collectives}", "selftest.log", 240, self.on_two_ranks(command, collectives))

    def sanitizer(self) -> Step:
        folders = f"{os.environ['PATH']}:{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin"
        tool = shutil.which("compute-sanitizer", path=folders)
        # NVIDIA's libraries make calls that are meant to fail, and Tutti checks the status of its own.
        command = ["with-libraries", str(tool), "--error-exitcode=1", "--report-api-errors=no"]
        command += [str(ROOT / "libexec/tutti"), "selftest", "--device", "cuda"]
        missing = "" if tool else "compute-sanitizer is not installed"
        return self.gpu_only(Step("sanitizer", "selftest.log", 400, command, sanitizer_was_clean, missing))

    def unit_tests(self) -> Step:
        program = ROOT / "libexec/tutti_tests"
        command = ["with-libraries", "env", f"TUTTI_TEST_DEVICE={self.device}", str(program)]
        missing = "" if program.exists() else "the build had no tests"
        return Step("unit-tests", "selftest.log", 400, [*command, "--test-suite-exclude=cuda*"], skip_because=missing)

    def gradients(self, workload: str) -> Step:
        command = [sys.executable, str(ROOT / "tests/pack/gradients.py"), workload, self.device]
        return Step(f"gradients-{workload}", "gradients.log", 300, command, lambda output: output.splitlines()[-1])

    def first(self) -> list[Group]:
        one_rank = "train-gpu" if self.device == "cuda" else "train-cpu"
        steps = [
            Step("devices", "train.log", 20, ["tutti", "devices"], is_basic=True),
            Step("train-data", "train.log", 15, [sys.executable, "-c", WRITE_DATA], is_basic=True),
            self.train("train-cpu", "cpu", None),
            self.gpu_only(self.train("train-gpu", "cuda", "train-cpu")),
            self.train("train-mpi", self.device, one_rank, "mpi"),
            self.gpu_only(self.train("train-nccl", "cuda", one_rank, "nccl")),
        ]
        return [[step] for step in steps]

    def thorough(self) -> list[Group]:
        """Nothing here is timed, so on a GPU host it all runs at once."""
        steps = [
            self.selftest(),
            self.selftest("mpi"),
            self.gpu_only(self.selftest("nccl")),
            self.gpu_only(self.unit_tests()),
            self.gradients("gpt2-124m"),
            self.gradients("resnet50"),
        ]
        return [steps] if self.device == "cuda" else [[step] for step in steps]

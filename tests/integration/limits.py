"""Jobs under a made-up control group, whose use follows their processes' summed PSS. As a script, it prints how near
some runs come to the least limit that they accept."""

import contextlib
import re
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from harness import Tutti, command
from jobs import CLASSES, IMAGE, classified, job

MIB = 2**20
UNITS = {"KiB": 2**10, "MiB": MIB, "GiB": 2**30}
ADAM = {"type": "adam", "lr": 0.001}


def can_pretend():
    words = ["unshare", "--mount", "mount", "--bind", "/tmp", "/sys/fs/cgroup"]
    is_unified = "0::" in Path("/proc/self/cgroup").read_text()
    return is_unified and subprocess.run(words, capture_output=True, check=False).returncode == 0


def held_bytes(pid):
    """By a process and its children, without cached files."""
    with contextlib.suppress(OSError):
        sizes = re.findall(r"Pss_(?:Anon|Shmem): +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return 1024 * sum(map(int, sizes)) + sum(map(held_bytes, children))
    return 0


def attempt_within(tutti, config, limit, ranks=1, others=0):
    """Gives the result, and the group's peak. Other processes hold `others` bytes of it."""
    tutti.write_job({"output": "out"} | config)
    tutti.write("group/memory.max", str(limit))
    tutti.write("group/memory.current", str(others))
    inside = ["unshare", "--mount", "sh", "-c", 'mount --bind group /sys/fs/cgroup && exec "$@"', "sh"]
    words = inside + command("train", "job.yaml", "--overwrite", ranks=ranks)
    peak = 0
    with tutti.start(words, {"OMP_NUM_THREADS": "1", "OMPI_MCA_mpi_yield_when_idle": "1"}) as process:
        while process.poll() is None:
            used = others + held_bytes(process.pid)
            peak = max(peak, used)
            tutti.write("group/next", str(used))
            (tutti.folder / "group/next").replace(tutti.folder / "group/memory.current")
            time.sleep(0.02)
        return tutti.finish(process), peak


def least_limit(tutti, config, ranks=1):
    """From what a refusal says, and a little for the rounding in it."""
    limit = 64 * MIB * ranks
    refusal, _ = attempt_within(tutti, config, limit, ranks)
    refusal.assert_error("does not fit in memory")
    sizes = re.search(r"needs ([\d.]+) (\w+) and has ([\d.]+) (\w+)", refusal.stderr)
    needs, has = (float(sizes[index]) * UNITS[sizes[index + 1]] for index in (1, 3))
    return int(limit + ranks * (1.01 * needs - has + 8 * MIB))


def wide(units, data=None, **sections):
    model = [*[{"linear": {"units": units}}, "relu"] * 3, {"linear": {"units": CLASSES}}]
    defaults = {"model": model, "optimizer": ADAM, "train": {"iterations": 4}, "checkpoint": {"every": 2}}
    return job(data, **defaults | sections)


def measure(tutti):
    tutti.write_data(*classified(64))
    tutti.write_data(np.zeros((8192, 2**14), np.float32), np.zeros(8192, int), "large.h5", chunks=(64, 2**14))
    tutti.write_data(*classified(256, (IMAGE[0], 64, 64)), "images.h5")
    convolutions = [*[{"conv2d": {"channels": 32, "kernel": 3, "padding": 1}}, "batch_norm", "relu"] * 3]
    convnet = [*convolutions, "global_avg_pool", {"linear": {"units": CLASSES}}]
    outer = {"average": "parameters", "every": 2, "outer": {"lr": 0.7, "momentum": 0.9}}
    cases = [
        ("34M parameters, Adam", 1, wide(4096)),
        ("The same, in shared memory", 2, wide(4096)),
        ("8M parameters, local SGD with an outer optimizer", 2, wide(2048, sync=outer)),
        ("512 MiB of data", 2, wide(512, {"train": "large.h5", "batch_size": 256}, train={"epochs": 1})),
        (
            "A convnet",
            2,
            wide(
                0,
                {"train": "images.h5", "batch_size": 128},
                model=convnet,
                train={"iterations": 4, "recompute": "never"},
            ),
        ),
    ]
    print("| Run | Ranks | Limit, MiB | Peak, MiB |\n|---|--:|--:|--:|")
    for name, ranks, config in cases:
        limit = least_limit(tutti, config, ranks)
        result, peak = attempt_within(tutti, config, limit, ranks)
        result.assert_done()
        print(f"| {name} | {ranks} | {limit / MIB:,.0f} | {peak / MIB:,.0f} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure(Tutti(Path(scratch)))

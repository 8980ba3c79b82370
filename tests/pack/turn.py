"""One turn of one of the benchmark's contestants. Prints where its time went, and then its speed as JSON.

Several turns start at once, since importing and compiling take far longer than the timing. They share a lock while they
get ready, and each holds it alone while it is timed.
"""

import fcntl
import functools
import json
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import machine
import synthetic
from contestants import WARMUP_ITERATIONS, Turn, Tutti
from options import run_file
from workload import Config, load_workload, placed

if TYPE_CHECKING:
    from published_models import Task
    from torch_train import Training

GPU_ITERATIONS = {
    "gpt2-124m": 50,
    "resnet50": 50,
    "gpt-small": 200,
    "byte-lstm": 200,
    "resnet20": 300,
    "convnet": 1000,
    "mlp": 2000,
    "text-classifier": 500,
    "embedding": 500,
    "wide-table": 50,
}
# These are PyTorch's own modules, which Tutti captures. Each needs a package beside PyTorch and h5py.
CAPTURED = {"timm-vit-b": "timm", "timm-convnext-t": "timm", "hf-llama": "transformers", "unet-3d": "safetensors"}
GPU_ITERATIONS |= dict.fromkeys(CAPTURED, 50)
# On the CPU a turn only shows that the benchmark works.
CPU_BATCH, CPU_WARMUP, CPU_ITERATIONS, CPU_CORES = 2, 1, 2, 1
PROFILED_ITERATIONS = 4
PROFILE_ROWS = 30


def print_profile(milliseconds: Counter[str]) -> None:
    print(f"{milliseconds.total():9.3f} ms a step in all")
    for name, time in milliseconds.most_common(PROFILE_ROWS):
        print(f"{time:9.3f}  {name[:150]}")


def tutti_turn(job: Config, wait_until_alone: Callable[[], None]) -> Turn:
    tutti = Tutti(1, job["threads"])
    if job["workload"] in CAPTURED:
        job = job | {"config": captured_config(job)}
    wait_until_alone()
    turn = tutti.run(job["config"], job["iterations"], job["warmup"])
    profile = tutti.train(job["config"] | {"profile": True}, 2 * PROFILED_ITERATIONS).profile
    milliseconds: Counter[str] = Counter()
    for row in profile["ops"]:
        milliseconds[row["op"]] += row["total_ms"] / profile["iterations"]
    print_profile(milliseconds)
    return turn


def captured_task(job: Config) -> "Task":
    from published_models import LARGE_MODELS

    task = LARGE_MODELS[job["workload"]]()
    samples = CPU_BATCH if job["config"]["device"] == "cpu" else None
    return task._replace(batch={name: values[:samples] for name, values in task.batch.items()})


def captured_config(job: Config) -> Config:
    """A model is captured once for all precisions."""
    from captured_run import captured_run

    kept = Path(job["workload"], "run.json").resolve()
    if not kept.exists():
        settings = captured_run(captured_task(job), kept.parent, job["warmup"] + job["iterations"])
        kept.write_text(json.dumps(settings))
    return dict(json.loads(kept.read_text()) | job["config"])


def captured_training(job: Config) -> "Training":
    import torch_train
    from captured_run import OPTIMIZER

    torch_train.set_up(job, 0)
    model, batch, inputs, loss = captured_task(job)
    device = job["config"]["device"]
    layout = torch_train.channels_last(model.to(device), batch[inputs[0]])
    batch = {name: values.to(device) for name, values in batch.items()}
    batch[inputs[0]] = batch[inputs[0]].contiguous(memory_format=layout)
    job = job | {"config": job["config"] | {"optimizer": OPTIMIZER}, "samples_in_batch": len(batch[inputs[0]])}
    return torch_train.Training(job, model, functools.partial(loss, model), [batch])


def pytorch_turn(job: Config, wait_until_alone: Callable[[], None]) -> Turn:
    # Not at the top: it takes seconds, which Tutti's turn need not spend.
    import torch

    import torch_train

    training = captured_training(job) if job["workload"] in CAPTURED else torch_train.layer_list_training(job)
    training.seconds_for(job["warmup"])
    torch.cuda.empty_cache()
    wait_until_alone()
    training.seconds_for(job["warmup"])
    turn = Turn(training.speed(job["iterations"]), torch_train.software(training.device))
    if training.device == "cuda":
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
            training.seconds_for(PROFILED_ITERATIONS)
        rows = profiler.key_averages()
        print_profile(Counter({row.key: row.self_device_time_total / 1000 / PROFILED_ITERATIONS for row in rows}))
    return turn


def prepare_job(workload: str, precision: str, device: str, tf32: bool, folder: Path) -> Config:
    if device == "cuda":
        cores, warmup, iterations = len(machine.physical_cores()), WARMUP_ITERATIONS, GPU_ITERATIONS[workload]
    else:
        cores, warmup, iterations = CPU_CORES, CPU_WARMUP, CPU_ITERATIONS
    config: Config = {}
    if workload not in CAPTURED:
        config = load_workload(run_file(workload), 1)
        config["data"] |= {"batch_size": CPU_BATCH} if device == "cpu" else {}
        config = synthetic.substitute(config, folder, min(synthetic.MAX_BATCHES, warmup + iterations))
    job = {"workload": workload, "ranks": 1, "threads": cores, "warmup": warmup, "iterations": iterations}
    return job | {"config": placed(config, device, precision, tf32)}


def main(workload: str, precision: str, who: str, device: str, tf32: str) -> int:
    with Path("turns.lock").open("w") as lock, tempfile.TemporaryDirectory(dir=Path.cwd()) as folder:

        def wait_until_alone() -> None:
            fcntl.flock(lock, fcntl.LOCK_UN)  # some kernels would keep the shared lock while they wait
            fcntl.flock(lock, fcntl.LOCK_EX)

        fcntl.flock(lock, fcntl.LOCK_SH)
        job = prepare_job(workload, precision, device, tf32 == "tf32", Path(folder)) | {"compiled": who == "compiled"}
        try:
            turn = (tutti_turn if who == "tutti" else pytorch_turn)(job, wait_until_alone)
        except subprocess.CalledProcessError as error:
            print(f"Tutti ended with status {error.returncode}")
            return 1
    print(json.dumps(vars(turn)))
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

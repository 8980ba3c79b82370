"""One timed turn of PyTorch: a job as JSON on stdin, its speed as JSON on stdout."""

import itertools
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable

import torch
from torch import Tensor, distributed, nn

import machine
from torch_data import load_batches
from torch_model import build_model
from torch_objective import build_loss, build_update
from workload import Config, uses_tf32

CHANNELS_LAST = {4: (nn.Conv2d, torch.channels_last), 5: (nn.Conv3d, torch.channels_last_3d)}


def set_up(job: Config, rank: int) -> None:
    os.sched_setaffinity(0, machine.physical_cores()[rank * job["threads"] :][: job["threads"]])
    # Before any worker thread starts, so that each inherits the flag.
    torch.set_flush_denormal(True)
    torch.set_num_threads(job["threads"])
    torch.set_default_dtype(torch.float64 if job["config"].get("precision") == "fp64" else torch.float32)
    torch.manual_seed(job["config"].get("seed", 0))
    if job["config"]["device"] == "cuda":
        torch.backends.cudnn.benchmark = True
        # By default PyTorch allows TF32 in convolutions but not in matrix products.
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = uses_tf32(job["config"])


def software(device: str) -> str:
    name = f"PyTorch {torch.__version__}"
    return (
        f"{name} ({torch.cuda.get_device_name()}, cuDNN {torch.backends.cudnn.version()})" if device == "cuda" else name
    )


def train(rank: int, job: Config, rendezvous: str) -> None:
    set_up(job, rank)
    config, ranks = job["config"], job["ranks"]
    batches, samples_in_batch = load_batches(config, job["warmup"] + job["iterations"], rank, ranks)
    model = build_model(config["model"], batches[0][0][:1])
    device, bf16 = config["device"], config.get("precision") == "bf16"
    model.to(device)
    batches = [
        (x.to(device, torch.bfloat16 if bf16 and x.is_floating_point() else x.dtype), y.to(device)) for x, y in batches
    ]
    convolution, layout = CHANNELS_LAST.get(batches[0][0].dim(), (None, None))
    if convolution and any(isinstance(layer, convolution) for layer in model.modules()):
        model.to(memory_format=layout)
        batches = [(x.contiguous(memory_format=layout), y) for x, y in batches]
    loss, update = build_loss(config["loss"], device), build_update(config["optimizer"], model)

    if ranks > 1:
        distributed.init_process_group("gloo", init_method=f"file://{rendezvous}", rank=rank, world_size=ranks)
        model = nn.parallel.DistributedDataParallel(model, broadcast_buffers=False, gradient_as_bucket_view=True)
    forward: Callable[[Tensor], Tensor] = torch.compile(model) if job["compiled"] else model
    stream = itertools.cycle(batches)

    def mixed_loss(inputs: Tensor, targets: Tensor) -> Tensor:
        with torch.autocast(device, torch.bfloat16):
            return loss(forward(inputs), targets)

    def now() -> float:
        if device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    def seconds_for(iterations: int) -> float:
        start = now()
        for inputs, targets in itertools.islice(stream, iterations):
            (mixed_loss(inputs, targets) if bf16 else loss(forward(inputs), targets)).backward()
            update()
        return now() - start

    seconds_for(job["warmup"] - 1)
    affordable = torch.tensor(job["max_seconds"] / seconds_for(1))
    if ranks > 1:
        distributed.broadcast(affordable, 0)
    iterations = int(affordable.ceil().clamp(max=job["iterations"]))
    seconds = seconds_for(iterations)
    if rank == 0:
        speed = iterations * samples_in_batch / seconds
        print(json.dumps({"samples_per_second": speed, "software": software(device)}), flush=True)
    if ranks > 1:
        distributed.barrier()
        # Gloo's destructor can deadlock: it holds the GIL while it joins threads that need it.
        os._exit(0)


def main() -> None:
    job = json.load(sys.stdin)
    if job["config"]["device"] == "cuda":
        # Not in a fork, which would skip the exit handler that ends torch.compile's workers.
        train(0, job, "")
        return
    with tempfile.TemporaryDirectory() as folder:
        # Forking is safe, since no tensor work has started a thread yet, and saves importing PyTorch again.
        torch.multiprocessing.start_processes(train, (job, f"{folder}/rendezvous"), job["ranks"], start_method="fork")


if __name__ == "__main__":
    main()

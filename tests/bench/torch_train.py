"""One timed turn of PyTorch: a job as JSON on stdin, its speed as JSON on stdout."""

import itertools
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, distributed, nn

import machine
from torch_data import load_batches
from torch_model import build_model
from torch_objective import build_loss, build_update
from workload import Config, uses_tf32

CHANNELS_LAST = {4: (nn.Conv2d, torch.channels_last), 5: (nn.Conv3d, torch.channels_last_3d)}
AUTOCAST = {"bf16": torch.bfloat16, "fp16": torch.float16}


def set_up(job: Config, rank: int) -> None:
    os.sched_setaffinity(0, machine.physical_cores()[rank * job["threads"] :][: job["threads"]])
    # Before any worker thread starts, so that each inherits the flag.
    torch.set_flush_denormal(True)
    torch.set_num_threads(job["threads"])
    torch.set_default_dtype(torch.float64 if job["config"].get("precision") == "fp64" else torch.float32)
    torch.manual_seed(job["config"].get("seed", 0))
    if job["config"]["device"] == "cuda":
        torch.backends.cudnn.benchmark = True
        # Convolutions keep PyTorch's default, which is TF32.
        torch.backends.cuda.matmul.allow_tf32 = uses_tf32(job["config"])


def software(device: str) -> str:
    name = f"PyTorch {torch.__version__}"
    return (
        f"{name} ({torch.cuda.get_device_name()}, cuDNN {torch.backends.cudnn.version()})" if device == "cuda" else name
    )


def channels_last(model: nn.Module, inputs: Tensor) -> torch.memory_format:
    """Gives the layout for the inputs, and a model that convolves them gets it too."""
    convolution, layout = CHANNELS_LAST.get(inputs.dim(), (None, None))
    if not convolution or not any(isinstance(layer, convolution) for layer in model.modules()):
        return torch.contiguous_format
    model.to(memory_format=layout)
    return layout


class Training:
    """One rank's steps on batches that are on its device. `loss` takes a batch."""

    def __init__(self, job: Config, model: nn.Module, loss: Callable[[Any], Tensor], batches: list[Any]) -> None:
        config = job["config"]
        self.device, self.narrow = config["device"], AUTOCAST.get(config.get("precision"))
        self.batches, self.samples_in_batch = itertools.cycle(batches), job["samples_in_batch"]
        self.scaler = torch.amp.GradScaler(self.device, enabled=self.narrow == torch.float16)
        self.update = build_update(config["optimizer"], model, self.scaler)
        self.loss = loss
        if job["compiled"] and self.device == "cuda":
            # With the loss, which then fuses with its gradient, and as CUDA graphs.
            self.loss = torch.compile(loss, mode=os.environ.get("TUTTI_BENCH_COMPILE_MODE", "reduce-overhead"))

    def now(self) -> float:
        if self.device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    def mixed_loss(self, batch: Any) -> Tensor:
        with torch.autocast(self.device, self.narrow):
            return self.scaler.scale(self.loss(batch))

    def seconds_for(self, iterations: int) -> float:
        loss = self.mixed_loss if self.narrow else self.loss
        start = self.now()
        for batch in itertools.islice(self.batches, iterations):
            loss(batch).backward()
            self.update()
        return self.now() - start

    def speed(self, iterations: int) -> float:
        return float(iterations * self.samples_in_batch / self.seconds_for(iterations))


def layer_list_training(job: Config, rank: int = 0, rendezvous: str = "") -> Training:
    set_up(job, rank)
    config, ranks = job["config"], job["ranks"]
    batches, samples = load_batches(config, job["warmup"] + job["iterations"], rank, ranks)
    device, narrow = config["device"], AUTOCAST.get(config.get("precision"))
    forward = model = build_model(config["model"], batches[0][0][:1]).to(device)
    layout = channels_last(model, batches[0][0])
    batches = [
        (x.to(device, narrow if x.is_floating_point() else None).contiguous(memory_format=layout), y.to(device))
        for x, y in batches
    ]
    if ranks > 1:
        distributed.init_process_group("gloo", init_method=f"file://{rendezvous}", rank=rank, world_size=ranks)
        forward = nn.parallel.DistributedDataParallel(model, broadcast_buffers=False, gradient_as_bucket_view=True)
    if job["compiled"] and device == "cpu":
        forward = torch.compile(forward)
    loss = build_loss(config["loss"], device)
    return Training(job | {"samples_in_batch": samples}, model, lambda pair: loss(forward(pair[0]), pair[1]), batches)


def train(rank: int, job: Config, rendezvous: str) -> None:
    training = layer_list_training(job, rank, rendezvous)
    training.seconds_for(job["warmup"] - 1)
    affordable = torch.tensor(job["max_seconds"] / training.seconds_for(1))
    if job["ranks"] > 1:
        distributed.broadcast(affordable, 0)
    speed = training.speed(int(affordable.ceil().clamp(max=job["iterations"])))
    if rank == 0:
        print(json.dumps({"samples_per_second": speed, "software": software(training.device)}), flush=True)
    if job["ranks"] > 1:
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

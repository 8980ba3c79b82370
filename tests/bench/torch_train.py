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


class Training:
    """One rank's model, batches and optimizer."""

    def __init__(self, job: Config, rank: int = 0, rendezvous: str = "") -> None:
        set_up(job, rank)
        config, ranks = job["config"], job["ranks"]
        batches, self.samples_in_batch = load_batches(config, job["warmup"] + job["iterations"], rank, ranks)
        self.device, self.narrow = config["device"], AUTOCAST.get(config.get("precision"))
        model = build_model(config["model"], batches[0][0][:1]).to(self.device)
        batches = [
            (x.to(self.device, self.narrow if x.is_floating_point() else None), y.to(self.device)) for x, y in batches
        ]
        convolution, layout = CHANNELS_LAST.get(batches[0][0].dim(), (None, None))
        if convolution and any(isinstance(layer, convolution) for layer in model.modules()):
            model.to(memory_format=layout)
            batches = [(x.contiguous(memory_format=layout), y) for x, y in batches]
        self.batches = itertools.cycle(batches)
        self.scaler = torch.amp.GradScaler(self.device, enabled=self.narrow == torch.float16)
        self.update = build_update(config["optimizer"], model, self.scaler)
        if ranks > 1:
            distributed.init_process_group("gloo", init_method=f"file://{rendezvous}", rank=rank, world_size=ranks)
            model = nn.parallel.DistributedDataParallel(model, broadcast_buffers=False, gradient_as_bucket_view=True)
        loss = build_loss(config["loss"], self.device)
        forward = torch.compile(model) if job["compiled"] and self.device == "cpu" else model
        self.loss: Callable[[Tensor, Tensor], Tensor] = lambda inputs, targets: loss(forward(inputs), targets)
        if job["compiled"] and self.device == "cuda":
            # With the loss, which then fuses with its gradient, and as CUDA graphs.
            self.loss = torch.compile(self.loss, mode=os.environ.get("TUTTI_BENCH_COMPILE_MODE", "reduce-overhead"))

    def now(self) -> float:
        if self.device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    def mixed_loss(self, inputs: Tensor, targets: Tensor) -> Tensor:
        with torch.autocast(self.device, self.narrow):
            return self.scaler.scale(self.loss(inputs, targets))

    def seconds_for(self, iterations: int) -> float:
        loss = self.mixed_loss if self.narrow else self.loss
        start = self.now()
        for inputs, targets in itertools.islice(self.batches, iterations):
            loss(inputs, targets).backward()
            self.update()
        return self.now() - start

    def speed(self, iterations: int) -> float:
        return iterations * self.samples_in_batch / self.seconds_for(iterations)


def train(rank: int, job: Config, rendezvous: str) -> None:
    training = Training(job, rank, rendezvous)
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

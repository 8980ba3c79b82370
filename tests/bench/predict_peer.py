"""One turn of PyTorch or ONNX Runtime for predict.py. Takes the job as JSON on stdin."""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from workload import Config

WARMUP_SECONDS = 0.3


def onnx_runtime(job: Config, values: Any) -> tuple[Callable[[], Any], str]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job["threads"]
    session = onnxruntime.InferenceSession(job["onnx"], options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, {"input": values}), f"ONNX Runtime {onnxruntime.__version__}"


def pytorch(job: Config, values: Any) -> tuple[Callable[[], Any], str]:
    import torch

    from torch_model import build_model

    torch.set_num_threads(job["threads"])
    torch.set_grad_enabled(False)
    field = job["config"]["data"]["input"]
    inputs = (torch.from_numpy(values) - field["mean"]) / field["std"]
    model = build_model(job["config"]["model"], inputs).eval()
    if inputs.dim() == 4:
        inputs = inputs.contiguous(memory_format=torch.channels_last)
        model = model.to(memory_format=torch.channels_last)
    return lambda: model(inputs), f"PyTorch {torch.__version__}"


def call_for(seconds: float, call: Callable[[], Any]) -> list[float]:
    times = [time.perf_counter()]
    while times[-1] - times[0] < seconds:
        call()
        times.append(time.perf_counter())
    return sorted(np.diff(times).tolist())


def main() -> None:
    job = json.load(sys.stdin)
    values = np.random.default_rng(0).integers(256, size=(job["samples"], *job["shape"])).astype("float32")
    call, software = {"PyTorch": pytorch, "ONNX Runtime": onnx_runtime}[job["peer"]](job, values)
    call_for(WARMUP_SECONDS, call)
    times = call_for(job["seconds"], call)
    speed = job["samples"] * len(times) / sum(times)
    latency = {"median": times[len(times) // 2], "p99": times[len(times) * 99 // 100]}
    print(json.dumps({"samples_per_second": speed, **latency, "software": software}))


if __name__ == "__main__":
    main()

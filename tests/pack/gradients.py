"""Compares Tutti's loss and gradients on a model of real size with PyTorch's in fp64, from the same weights and batch.

A deep network amplifies rounding, so Tutti's error is judged against PyTorch's own in the same precision.
"""

import json
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import yaml
from torch import Tensor, nn
from turn import CPU_BATCH

import synthetic
from contestants import read_events
from options import run_file
from torch_data import load_batches
from torch_model import BATCH_NORMS, build_model
from torch_objective import build_loss
from torch_train import AUTOCAST
from workload import Config, load_workload, placed

# One step of SGD at this rate leaves the gradient in the weights, with all its digits.
HUGE_RATE = 2.0**30
TINY_RATE = 1e-30
# A tensor's error may be this many times PyTorch's, plus a few roundings.
FACTOR = 3
ROUNDINGS = {"fp32": 1e-5, "bf16": 1e-2, "fp16": 2e-3}


def read_parameters(path: Path) -> dict[str, Tensor]:
    """In the order of the layers."""
    content = bytearray(path.read_bytes())
    (length,) = struct.unpack_from("<Q", content)
    header, body = json.loads(content[8 : 8 + length]), memoryview(content)[8 + length :]
    names = [name for name in header if name.endswith(("weight", "bias"))]
    return {
        name: torch.frombuffer(body[slice(*header[name]["data_offsets"])], dtype=torch.float32)
        .view(header[name]["shape"])
        .clone()
        for name in sorted(names, key=lambda name: header[name]["data_offsets"])
    }


def tutti_step(config: Config, rate: float, attempts: int = 1) -> tuple[float, dict[str, Tensor]]:
    """The loss and the weights after one step. In fp16 that may be a later one, once the loss scale has come down."""
    with tempfile.TemporaryDirectory(dir=Path.cwd()) as folder:
        job = {"optimizer": {"type": "sgd", "lr": rate}, "train": {"iterations": attempts}, "output": f"{folder}/out"}
        Path(folder, "run.yaml").write_text(yaml.safe_dump(config | job | {"checkpoint": False}))
        subprocess.run(["tutti", "train", f"{folder}/run.yaml"], stdout=subprocess.DEVNULL, check=True)
        events = read_events(Path(folder, "out/metrics/rank-0.jsonl"))
        last = [event for event in events if event["event"] == "iteration"][-1]
        if last.get("overflowed"):
            return tutti_step(config, rate, attempts + 1)
        return last["score"], read_parameters(Path(folder, "out/model.safetensors"))


def pytorch_step(config: Config, model: nn.Module, precision: str) -> tuple[float, list[Tensor]]:
    device, dtype = config["device"], torch.float64 if precision == "fp64" else torch.float32
    inputs, targets = (part.to(device) for part in load_batches(config, 1, 0, 1)[0][0])
    inputs = inputs.to(dtype) if inputs.is_floating_point() else inputs
    model.to(device, dtype).zero_grad()
    # Sample by sample where the model allows, since fp64 takes much memory.
    parts = 1 if any(isinstance(layer, tuple(BATCH_NORMS.values())) for layer in model.modules()) else len(inputs)
    scale, criterion, total = 1024 if precision == "fp16" else 1, build_loss(config["loss"], device), 0.0
    for x, y in zip(inputs.chunk(parts), targets.chunk(parts), strict=True):
        with torch.autocast(device, AUTOCAST.get(precision), enabled=precision in AUTOCAST):
            loss = criterion(model(x), y) / parts
        (scale * loss).backward()
        total += loss.item()
    return total, [parameter.grad.double() / scale for parameter in model.parameters()]


def error(got: Tensor, exact: Tensor) -> float:
    return float((got.to(exact) - exact).norm() / exact.norm())


def main(workload: str, device: str, *precisions: str) -> int:
    torch.backends.cudnn.allow_tf32 = False
    config = placed(load_workload(run_file(workload), 1), device, "fp32", False)
    config["data"] |= {"shuffle": False} | ({"batch_size": CPU_BATCH} if device == "cpu" else {})
    config = synthetic.substitute(config, Path.cwd(), max_batches=1)
    start = tutti_step(config, TINY_RATE)[1]
    model = build_model(config["model"], load_batches(config, 1, 0, 1)[0][0][0][:1])
    for parameter, values in zip(model.parameters(), start.values(), strict=True):
        parameter.data.copy_(values.view_as(parameter))
    exact_loss, exact = pytorch_step(config, model, "fp64")

    notes, failures = [], 0
    for precision in precisions or (ROUNDINGS if device == "cuda" else ["fp32"]):
        loss, end = tutti_step(config | {"precision": precision}, HUGE_RATE)
        ours = [(start[name].double() - end[name]) / HUGE_RATE for name in start]
        peer_loss, theirs = pytorch_step(config, model, precision)
        rows = [("loss", abs(loss / exact_loss - 1), abs(peer_loss / exact_loss - 1))]
        rows += [(name, error(a, c), error(b, c)) for name, a, b, c in zip(start, ours, theirs, exact, strict=True)]
        sizes = [1.0, *(float(a.norm()) / float(c.norm()) for a, c in zip(ours, exact, strict=True))]
        for (name, own, peer), size in zip(rows, sizes, strict=True):
            # Where rounding has spoilt PyTorch's gradient too, the size is all that can be checked.
            is_close = own <= FACTOR * peer + ROUNDINGS[precision] and 0.5 < size < 2
            failures += not is_close
            print(f"{precision} {name}: Tutti {own:.1e}, PyTorch {peer:.1e}{'' if is_close else ' error: too far'}")
        own, peer = (float(torch.tensor([row[side] for row in rows[1:]]).median()) for side in (1, 2))
        notes.append(f"{precision} {own:.1e} (PyTorch {peer:.1e})")
    print(f"median error of a tensor's gradient: {', '.join(notes)}")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

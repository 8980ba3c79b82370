"""Trains a recipe in plain PyTorch, and prints its score. The arguments are its name and a seed.

The model and the loss are those of the recipe's capture script, and the numbers those of its run file. All data is held
as tensors and indexed a batch at a time, which is faster than a DataLoader.
"""

import importlib
import math
import sys
from pathlib import Path
from typing import Any, Protocol

import torch
import yaml
from torch.optim import lr_scheduler, swa_utils

THREADS = 2
RECIPES = Path(__file__).resolve().parents[3] / "configs/recipes"


class Twin(Protocol):
    samples: int  # in an epoch

    def build_model(self) -> Any: ...

    def loss(self, model: Any, rows: Any) -> Any:
        """Of the batch of these training samples."""

    def score(self, model: Any) -> float:
        """The run file's `train.metric` on the validation set."""


def run_file(name: str) -> dict[str, Any]:
    return dict(yaml.safe_load((RECIPES / name / "run.yaml").read_text()))


def load(name: str, settings: dict[str, Any]) -> Twin:
    twin: Twin = importlib.import_module(f"twin_{name}").Twin(settings["data"])
    return twin


def validate(twin: Twin, model: Any) -> float:
    with torch.no_grad():
        return twin.score(model.eval())


def epochs(text: str) -> int:
    return int(text.removesuffix(" epochs"))


def build_optimizer(model: Any, options: dict[str, Any]) -> Any:
    parameters = list(model.parameters())
    groups: list[dict[str, Any]] = [{"params": parameters}]
    if "no_decay" in options:
        vectors, others = [p for p in parameters if p.dim() == 1], [p for p in parameters if p.dim() != 1]
        groups = [{"params": others}, {"params": vectors, "weight_decay": 0}]
    # The fused step takes no complex parameters.
    fastest = "foreach" if any(p.is_complex() for p in parameters) else "fused"
    numbers = {"weight_decay": 0} | {key: options[key] for key in ("lr", "betas", "weight_decay") if key in options}
    return {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[options["type"]](groups, **numbers, **{fastest: True})


def build_schedule(optimizer: Any, options: dict[str, Any], steps_an_epoch: int, steps: int) -> Any:
    match options:
        case {"type": "one_cycle", "pct_start": share}:
            return lr_scheduler.OneCycleLR(optimizer, optimizer.defaults["lr"], steps, pct_start=share)
        case {"type": "milestones", "milestones": milestones}:
            return lr_scheduler.MultiStepLR(optimizer, [epochs(each) * steps_an_epoch for each in milestones])
        case {"type": "linear"}:
            return lr_scheduler.PolynomialLR(optimizer, steps)
        case {"type": "cosine", "warmup": warmup}:
            rise = lr_scheduler.LinearLR(optimizer, 1 / warmup, total_iters=warmup - 1)
            fall = lr_scheduler.CosineAnnealingLR(optimizer, steps - warmup)
            return lr_scheduler.SequentialLR(optimizer, [rise, fall], [warmup])
        case {"type": "cosine"}:
            return lr_scheduler.CosineAnnealingLR(optimizer, steps)
    raise ValueError(f"no twin of the schedule {options}")


def main(name: str, seed: str) -> None:
    torch.set_num_threads(THREADS)
    settings = run_file(name)
    twin = load(name, settings)
    torch.manual_seed(int(seed))
    scored = model = twin.build_model()
    if "ema" in settings:
        scored = swa_utils.AveragedModel(model, multi_avg_fn=swa_utils.get_ema_multi_avg_fn(settings["ema"]["decay"]))
    batch_size, length = settings["data"]["batch_size"], settings["train"]["epochs"]
    steps_an_epoch = math.ceil(twin.samples / batch_size)
    optimizer = build_optimizer(model, settings["optimizer"])
    schedule = build_schedule(optimizer, settings["schedule"], steps_an_epoch, steps_an_epoch * length)
    for epoch in range(1, length + 1):
        model.train()
        for rows in torch.randperm(twin.samples).split(batch_size):
            optimizer.zero_grad()
            twin.loss(model, rows).backward()
            if "clip_norm" in settings["optimizer"]:
                torch.nn.utils.clip_grad_norm_(model.parameters(), settings["optimizer"]["clip_norm"], foreach=True)
            optimizer.step()
            schedule.step()
            if scored is not model:
                scored.update_parameters(model)
        if epoch == length or epoch % epochs(settings["train"].get("validate_every", "1 epochs")) == 0:
            print(f"epoch {epoch}: {validate(twin, scored)}")
    torch.save(scored.state_dict(), "twin.pt")


if __name__ == "__main__":
    main(*sys.argv[1:])

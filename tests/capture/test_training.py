"""Captured models, trained on two ranks."""

import copy
import os
import shutil
import signal
import subprocess
import time

import h5py
import pytest
import torch
import torch.nn.functional as F
import yaml
from torch import nn

import tutti
from tutti._program import environment, program

SAMPLES, BATCH = 18, 7  # The ranks get unequal shares, and the last batch is short.


class EveryKindOfState(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(9, 6, sparse=True)  # Tied to the head, so its gradient is dense after all.
        self.users = nn.Embedding(20, 6, padding_idx=0, sparse=True)
        self.frozen, self.unused = nn.Linear(6, 6).requires_grad_(False), nn.Linear(2, 2)
        self.head = nn.Linear(6, 9)
        self.head.weight = self.words.weight
        self.phase = nn.Parameter(torch.randn(6, dtype=torch.cfloat))
        self.gain = nn.Parameter(torch.tensor(1.0, dtype=torch.float64))
        self.register_buffer("order", torch.randperm(6))
        self.register_buffer("level", torch.zeros(6))
        self.register_buffer("steps", torch.tensor(0), persistent=False)

    def forward(self, words, user):
        x = self.frozen(self.words(words) + self.users(user)[:, None])[..., self.order]
        if self.training:
            self.steps += 1
            self.level = 0.5 * self.level + self.phase.detach().abs() / self.steps
        return self.head((x * self.phase).imag * self.gain + self.level)


def terms(model, batch):
    logits = model(batch["words"], batch["user"])
    counted = batch["words"] > 2
    total = F.cross_entropy(logits[counted], batch["words"][counted], reduction="sum")
    return {"words": (total, counted.sum()), "each": logits.square().mean((1, 2)) / 50, "mean": logits.sin().mean()}


def run_file(folder, data, **sections):
    with h5py.File(folder / "data.h5", "w") as file:
        file.update({name: values.numpy() for name, values in data.items()})
    fields = {name: {"dataset": name} for name in data}
    source = {"train": str(folder / "data.h5"), "fields": fields, "batch_size": BATCH, "shuffle": False}
    common = {
        "model": {"file": str(folder / "m.tutti")},
        "data": source,
        "device": "cpu",
        "output": str(folder / "out"),
    }
    return common | {"optimizer": {"type": "sgd", "lr": 0.05}} | sections


def test_two_ranks_train_as_pytorch_does(tmp_path):
    torch.manual_seed(0)
    model = EveryKindOfState()
    data = {"words": torch.randint(9, (SAMPLES, 5)), "user": torch.randint(20, (SAMPLES,))}
    example = {name: values[:3] for name, values in data.items()}
    tutti.capture(model, tmp_path / "m.tutti", example=example, inputs=["words", "user"], loss=terms)
    trained = tutti.train(run_file(tmp_path, data, train={"epochs": 2}), ranks=2, quiet=True).state_dict()

    expected = copy.deepcopy(model)
    for rows in 2 * torch.arange(SAMPLES).split(BATCH):
        (total, count), each, mean = terms(expected, {name: values[rows] for name, values in data.items()}).values()
        (total / count + each.mean() + mean).backward()
        for parameter in expected.parameters():
            if parameter.grad is not None:
                parameter.data -= 0.05 * parameter.grad.to_dense()
                parameter.grad = None
    assert not torch.allclose(expected.users.weight, model.users.weight)
    torch.testing.assert_close(trained, dict(expected.state_dict()), rtol=1e-4, atol=1e-5, check_dtype=False)
    model.load_state_dict(trained, strict=True)


def test_validation_reports_captured_metrics_of_a_rollout(tmp_path):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.3), nn.Tanh())
    data = {"now": torch.randn(SAMPLES, 4), "next": torch.randn(SAMPLES, 4), "later": torch.randn(SAMPLES, 4)}

    def loss(model, batch):
        return F.mse_loss(model(batch["now"]), batch["next"])

    def metrics(model, batch):
        errors = model(model(batch["now"])) - batch["later"]
        hits = (errors.abs() < 1) & (batch["later"] > 0)
        return {"rmse/lead_2": errors.square().mean(1).sqrt(), "hits": (hits.sum(), (batch["later"] > 0).sum())}

    tutti.capture(model, tmp_path / "m.tutti", example=data, inputs=["now"], loss=loss, metrics=metrics)
    settings = run_file(tmp_path, data, train={"epochs": 2, "metric": "hits", "goal": "max"})
    settings["data"]["validation"] = str(shutil.copy(tmp_path / "data.h5", tmp_path / "test.h5"))
    run = tutti.train(settings | {"metrics": [{"type": "mae", "target": "next", "by": []}]}, ranks=2, quiet=True)

    model.load_state_dict(run.state_dict())
    with torch.no_grad():
        each, (hits, positives) = metrics(model.eval(), data).values()
        expected = {
            "mae": F.l1_loss(model(data["now"]), data["next"]),
            "rmse/lead_2": each.mean(),
            "hits": hits / positives,
        }
    reported = run.events("validation")[-1]["metrics"]
    torch.testing.assert_close({name: torch.tensor(value) for name, value in reported.items()}, expected)


def test_a_killed_run_resumes_to_the_same_bits(tmp_path):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 4))
    data = {"x": torch.randn(4 * BATCH, 4)}

    def denoising(model, batch):
        return F.mse_loss(model(batch["x"] + torch.randn_like(batch["x"])), batch["x"])

    tutti.capture(model, tmp_path / "m.tutti", example=data, inputs=["x"], loss=denoising)
    settings = run_file(tmp_path, data, train={"iterations": 3000}, checkpoint={"every": 100})
    unbroken = tutti.train(settings | {"output": str(tmp_path / "unbroken")}, quiet=True).state_dict()

    (tmp_path / "run.yaml").write_text(yaml.safe_dump(settings))
    command = [program(), "train", tmp_path / "run.yaml"]
    with subprocess.Popen(command, env=environment(), stdout=subprocess.DEVNULL, start_new_session=True) as job:
        metrics = tmp_path / "out/metrics/rank-0.jsonl"
        while job.poll() is None and not (
            metrics.exists() and '"checkpoint"' in metrics.read_text().partition("\n")[2]
        ):
            time.sleep(0.001)
        os.killpg(job.pid, signal.SIGKILL)
    assert not (tmp_path / "out/model.safetensors").exists()
    run = tutti.train(tmp_path / "run.yaml", quiet=True)
    torch.testing.assert_close(run.state_dict(), unbroken, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("metric", "is_noted"),
    [
        (lambda errors: errors.square().mean().sqrt(), True),
        (lambda errors: errors.abs().max(), True),
        (lambda errors: errors.mean(), False),
        (lambda errors: errors.square().mean(1).sqrt(), False),
        (lambda errors: ((errors * (errors > 0)).sum(), (errors > 0).sum()), False),
    ],
)
def test_a_metric_that_is_no_plain_mean_is_noted(tmp_path, capsys, metric, is_noted):
    torch.manual_seed(0)
    tutti.capture(
        nn.Linear(8, 300),
        tmp_path / "m.tutti",
        example={"x": torch.randn(4, 8), "y": torch.randn(4, 300)},
        inputs=["x"],
        loss=lambda model, batch: F.mse_loss(model(batch["x"]), batch["y"]),
        metrics=lambda model, batch: {"own": metric(model(batch["x"]) - batch["y"])},
    )
    assert ("no plain mean" in capsys.readouterr().out) == is_noted

"""The way from a module through `tutti.train` and back, as docs/pytorch.md shows it."""

import h5py
import pytest
import torch
from torch import nn

import tutti


class Tied(nn.Module):
    """Its state has a tied weight, statistics, an integer and a buffer that no op reads."""

    def __init__(self):
        super().__init__()
        self.first = nn.Linear(6, 6)
        self.norm = nn.BatchNorm1d(6)
        self.last = nn.Linear(6, 6)
        self.last.weight = self.first.weight
        self.register_buffer("unused", torch.arange(3))

    def forward(self, x):
        return self.last(self.norm(self.first(x)).tanh())


def loss(model, batch):
    return nn.functional.cross_entropy(model(batch["x"]), batch["y"])


def test_trained_weights_load_back_and_give_tuttis_predictions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    batch = {"x": torch.randn(32, 6), "y": torch.randint(6, (32,))}
    with h5py.File("train.h5", "w") as file:
        file.update({name: values.numpy() for name, values in batch.items()})
    model = Tied()
    before = loss(model.eval(), batch).item()
    example = {name: values[:4] for name, values in batch.items()}
    tutti.capture(model.train(), "model.tutti", example=example, inputs=["x"], loss=loss)

    settings = {
        "model": {"file": tmp_path / "model.tutti"},
        "data": {"train": "train.h5", "fields": {name: {"dataset": name} for name in batch}, "batch_size": 16},
        "optimizer": {"type": "adam", "lr": 0.03},
        "train": {"iterations": 40},
        "device": "cpu",
    }
    settings["data"]["fields"]["x"]["fill"] = float("nan")
    run = tutti.train(settings, ranks=2)
    (tmp_path / "model.tutti").unlink()

    loaded = Tied().eval()
    loaded.load_state_dict(run.state_dict(), strict=True)
    torch.testing.assert_close(run.state_dict("latest"), run.state_dict(), rtol=0, atol=0)
    after = loss(loaded, batch).item()
    assert after < 0.9 * before
    assert run.evaluate(batch)["loss"] == pytest.approx(after, rel=1e-4)
    torch.testing.assert_close(torch.from_numpy(run.predict(batch["x"].requires_grad_())), loaded(batch["x"]))

"""Captured models take windows, patches and padded rows, and train on them as PyTorch does on the previewed samples."""

import subprocess

import h5py
import numpy as np
import torch
import yaml
from torch import nn

import tutti
from tutti._program import environment, program

BATCH = 6
INPUTS = ["past", "terrain", "stations", "stations_mask"]


class Forecast(nn.Module):
    def __init__(self):
        super().__init__()
        self.grid, self.stations = nn.Conv2d(5, 1, 3, padding=1), nn.Linear(2, 1)

    def forward(self, past, terrain, stations, stations_mask):
        offset = self.stations(stations)[..., 0].masked_fill(~stations_mask, 0).sum(1)
        return self.grid(torch.cat([past.flatten(1, 2), terrain[:, None]], 1))[:, 0] + offset[:, None, None]


def loss(model, batch):
    return (model(*(batch[name] for name in INPUTS)) - batch["next"]).square().mean()


def test_patches_of_windows_with_a_constant_and_a_mask(tmp_path):
    random = np.random.default_rng(0)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update({name: random.normal(size=(14, 7, 9)) for name in "uv"} | {"terrain": random.normal(size=(7, 9))})
        file["weight"] = random.random(14)
        stations = file.create_dataset("stations", (14,), h5py.vlen_dtype(np.dtype([("x", "f4"), ("y", "f4")])))
        for step in range(14):
            stations[step] = random.random(2 + step % 3 * 2, "f4").view([("x", "f4"), ("y", "f4")])
    fields = {
        "past": {"dataset": ["u", "v"], "steps": [-1, 0], "mean": "auto", "std": "auto"},
        "terrain": {"dataset": "terrain", "constant": True},
        "stations": {"dataset": "stations", "field": ["x", "y"], "pad_to": 3},
        "next": {"dataset": "u", "steps": 1},
    }
    data = {"train": str(tmp_path / "a.h5"), "fields": fields, "batch_size": BATCH, "validation": {"fraction": 0.2}}
    data |= {"patches": {"size": [4, 5], "per_sample": 3}, "sampling": {"weights": "weight"}}
    (tmp_path / "data.yaml").write_text(yaml.safe_dump({"data": data}))
    subprocess.run([program(), "preview", "data.yaml", "--out=p.h5"], cwd=tmp_path, env=environment(), check=True)
    with h5py.File(tmp_path / "p.h5") as file:
        samples = {name: torch.from_numpy(file[name][()]) for name in [*INPUTS, "next"]}
    samples["stations_mask"] = samples["stations_mask"].bool()
    batches = [
        {name: values[first : first + BATCH] for name, values in samples.items()} for first in range(0, 24, BATCH)
    ]
    assert len(samples["next"]) == 24

    torch.manual_seed(0)
    model = Forecast()
    tutti.capture(model, tmp_path / "m.tutti", example=batches[0], inputs=INPUTS, loss=loss)
    run = {"data": data, "model": {"file": str(tmp_path / "m.tutti")}, "optimizer": {"type": "sgd", "lr": 0.05}}
    run |= {"device": "cpu", "train": {"epochs": 1}, "output": str(tmp_path / "out")}
    trained = tutti.train(run, ranks=2, quiet=True).state_dict()
    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    for batch in batches:
        optimizer.zero_grad()
        loss(model, batch).backward()
        optimizer.step()
    torch.testing.assert_close(trained, model.state_dict())

"""Each recipe's run file trains and gives its score. Small models and files stand in for the packages' own."""

import math
import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
import torch.nn.functional as F
import yaml
from torch import nn

import tutti

RECIPES = Path(__file__).parents[2] / "configs/recipes"
random = np.random.default_rng(0)


def write(name, **datasets):
    Path("data", name).parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(f"data/{name}", "w") as file:
        file.update(datasets)


def capture(model, example, loss, **options):
    """The first field is the input, and `loss` takes the output and the others."""
    first, *others = example

    def of_batch(model, batch):
        return loss(model(batch[first]), *(batch[name] for name in others))

    tutti.capture(model, "model.tutti", example=example, inputs=[first], loss=of_batch, **options)


def darcy():
    for split in ("train", "test"):
        write(f"{split}.h5", permeability=random.random((4, 3, 3)) < 0.5, pressure=random.random((4, 3, 3)))
    capture(nn.Conv2d(1, 1, 1), {name: torch.randn(2, 1, 3, 3) for name in ("permeability", "pressure")}, F.mse_loss)


def forecast():
    for year in (2001, 2002):
        scales = {"z": 1e5, "vo": 1e-5, "d": 1e-5}
        write(f"{year}.nc", time=np.arange(6), **{name: x * random.random((6, 4, 5)) for name, x in scales.items()})
        with h5py.File(f"data/{year}.nc", "a") as file:
            file["time"].attrs["units"] = f"hours since {year}-01-01"
    model = nn.Sequential(nn.Conv2d(3, 9, 1), nn.Unflatten(1, (3, 3)))
    capture(model, {"now": torch.randn(2, 3, 4, 5), "future": torch.randn(2, 3, 3, 4, 5)}, F.mse_loss)


def segmentation():
    for split in ("train", "validation"):
        write(f"{split}/case.h5", image=random.random((40, 32, 32)), label=random.integers(3, size=(40, 32, 32)))
    example = {"image": torch.randn(2, 1, 32, 32, 32), "label": torch.randint(3, (2, 32, 32, 32))}
    capture(nn.Conv3d(1, 3, 1), example, F.cross_entropy)


class TwoHeads(nn.Linear):
    def forward(self, tracks):
        logits = super().forward(tracks)
        return {"flavour": logits.mean(1), "origin": logits}


def jets():
    track = np.dtype([(name, "f4") for name in ("log_pt", "deta", "dphi", "d0_sig", "z0_sig")] + [("origin", "i4")])
    for split in ("train", "validation"):
        write(f"{split}.h5", jets=(np.arange(9, dtype="i4") % 3).view([("flavour", "i4")]))
        with h5py.File(f"data/{split}.h5", "a") as file:
            tracks = file.create_dataset("tracks", (9,), h5py.vlen_dtype(track))
            for jet in range(9):
                tracks[jet] = np.array([(*random.random(5), jet % 3)] * (2 + 2 * jet), track)

    def loss(logits, mask, flavour, origin):
        by_track = F.cross_entropy(logits["origin"].transpose(1, 2), origin, reduction="none")
        return F.cross_entropy(logits["flavour"], flavour) + (by_track * mask).mean()

    example = {"tracks": torch.randn(2, 16, 5), "tracks_mask": torch.rand(2, 16) < 0.5}
    capture(TwoHeads(5, 3), example | {"flavour": torch.randint(3, (2,)), "origin": torch.randint(3, (2, 16))}, loss)


def picker():
    for chunk in ("train0", "train1", "dev"):
        write(f"waveforms_{chunk}.hdf5", **{"data/bucket0": random.random((4, 3, 5))})
        write(f"picks_{chunk}.h5", features=random.random((4, 2)))

    def metrics(model, batch):
        return {"hit_rate": ((model(batch["waveform"]) - batch["picks"]).abs() < 1).float().mean(1)}

    example = {"waveform": torch.randn(2, 3, 5), "picks": torch.randn(2, 2)}
    capture(nn.Sequential(nn.Flatten(), nn.Linear(15, 2)), example, F.mse_loss, metrics=metrics)


@pytest.mark.parametrize("run_file", sorted(RECIPES.glob("*/run.yaml")), ids=lambda path: path.parent.name)
def test_a_recipe_ends_with_its_score(run_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    globals()[run_file.parent.name]()
    command = [sys.executable, RECIPES / "train_recipe.py", run_file, "--ranks=1", "--set=train.iterations=30"]
    variables = os.environ | {"OMP_NUM_THREADS": "1"}
    *_, last = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=variables).stdout.splitlines()
    word, metric, value = last.split()
    assert (word, metric) == ("score:", yaml.safe_load(run_file.read_text())["train"]["metric"])
    assert math.isfinite(float(value))

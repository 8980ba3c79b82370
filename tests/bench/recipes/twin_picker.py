"""The data and the score of the phase picker's recipe, in plain PyTorch."""

import csv
import glob
from typing import Any

import h5py
import torch

import capture_picker as recipe


def read(pattern: str) -> dict[str, Any]:
    waveforms, picks = [], []
    for path in sorted(glob.glob(pattern)):
        with h5py.File(path) as file:
            waveforms.append(torch.from_numpy(file["data/bucket0"][:]))
        with open(path.replace("waveforms", "metadata").replace(".hdf5", ".csv")) as table:
            picks += [[float(row[f"trace_{phase}_arrival_sample"]) for phase in "ps"] for row in csv.DictReader(table)]
    return {"waveform": torch.cat(waveforms), "picks": torch.tensor(picks)}


def batch(split: dict[str, Any], rows: Any) -> dict[str, Any]:
    return {name: values[rows] for name, values in split.items()}


class Twin:
    build_model = staticmethod(recipe.build_model)

    def __init__(self, data: dict[str, Any]) -> None:
        self.train, self.validation = read(data["train"]["waveform"]), read(data["validation"]["waveform"])
        self.samples = len(self.train["picks"])

    def loss(self, model: Any, rows: Any) -> Any:
        return recipe.loss(model, batch(self.train, rows))

    def score(self, model: Any) -> float:
        parts = torch.arange(len(self.validation["picks"])).split(32)
        rates = [recipe.metrics(model, batch(self.validation, rows))["hit_rate"] for rows in parts]
        return float(torch.cat(rates).mean())

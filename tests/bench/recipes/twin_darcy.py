"""The data and the score of the Darcy recipe, in plain PyTorch."""

from typing import Any

import h5py
import torch
from neuralop import LpLoss

import capture_darcy as recipe


def read(path: str) -> list[Any]:
    with h5py.File(path) as file:
        return [torch.from_numpy(file[name][:]).float()[:, None] for name in ("permeability", "pressure")]


class Twin:
    build_model = staticmethod(recipe.build_model)

    def __init__(self, data: dict[str, Any]) -> None:
        (self.permeability, pressure), self.validation = read(data["train"]), read(data["validation"])
        self.std, self.mean = torch.std_mean(pressure, correction=0)
        self.pressure = (pressure - self.mean) / self.std
        self.samples = len(pressure)

    def loss(self, model: Any, rows: Any) -> Any:
        return recipe.loss(model, {"permeability": self.permeability[rows], "pressure": self.pressure[rows]})

    def score(self, model: Any) -> float:
        permeability, pressure = self.validation
        return float(LpLoss(d=2, reduction="mean")(model(permeability) * self.std + self.mean, pressure))

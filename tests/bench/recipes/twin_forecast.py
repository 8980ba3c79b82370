"""The data and the score of the forecast recipe, in plain PyTorch."""

import glob
from typing import Any

import netCDF4
import numpy as np
import torch

import capture_forecast as recipe


class Twin:
    build_model = staticmethod(recipe.build_model)

    def __init__(self, data: dict[str, Any]) -> None:
        field, split = data["fields"]["now"], data["validation"]["where"]["time"]["from"]
        mean, self.std = (torch.tensor(field[key])[:, None, None] for key in ("mean", "std"))
        windows: dict[bool, list[Any]] = {False: [], True: []}
        for path in sorted(glob.glob(data["train"]["files"])):
            with netCDF4.Dataset(path) as file:
                file.set_auto_mask(False)
                states = torch.from_numpy(np.stack([file[name][:] for name in field["dataset"]], 1))
                start = netCDF4.num2date(file["time"][0], file["time"].units, only_use_cftime_datetimes=False)
            windows[start.date() >= split] += ((states - mean) / self.std).unfold(0, 1 + recipe.LEADS, 1).movedim(-1, 1)
        self.train, self.validation = torch.stack(windows[False]), torch.stack(windows[True])
        self.samples = len(self.train)

    def loss(self, model: Any, rows: Any) -> Any:
        return recipe.loss(model, {"now": self.train[rows, 0], "future": self.train[rows, 1:]})

    def score(self, model: Any) -> float:
        errors = torch.cat([model(part[:, 0]) - part[:, 1:] for part in self.validation.split(8)]) * self.std
        return float((errors[:, -1, 0].square() * recipe.area).mean().sqrt())

"""The data and the score of the jet recipe, in plain PyTorch."""

import statistics
from typing import Any

import h5py
import numpy as np
import torch

import capture_jets as recipe


def read(path: str, members: list[str]) -> dict[str, Any]:
    with h5py.File(path) as file:
        flavours, ragged = file["jets"]["flavour"], [row[: recipe.TRACKS] for row in file["tracks"][:]]
    mask = np.arange(recipe.TRACKS) < np.array([len(row) for row in ragged])[:, None]
    padded = np.zeros(mask.shape, ragged[0].dtype)
    padded[mask] = np.frombuffer(b"".join(row.tobytes() for row in ragged), padded.dtype)
    arrays = {"tracks": np.stack([padded[name] for name in members], -1), "tracks_mask": mask}
    arrays |= {"origin": padded["origin"].astype(np.int64), "flavour": flavours.astype(np.int64)}
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def roc_auc(scores: Any, is_positive: Any) -> float:
    """The share of the pairs of a positive and a negative that are in the right order, with ties as halves."""
    negatives, positives = scores[~is_positive].sort().values, scores[is_positive]
    below = sum(torch.searchsorted(negatives, positives, side=side).sum() for side in ("left", "right"))
    return float(below / 2 / len(negatives) / len(positives))


class Twin:
    build_model = staticmethod(recipe.build_model)

    def __init__(self, data: dict[str, Any]) -> None:
        members = data["fields"]["tracks"]["field"]
        self.train, self.validation = read(data["train"], members), read(data["validation"], members)
        std, mean = torch.std_mean(self.train["tracks"][self.train["tracks_mask"]], 0, correction=0)
        for split in (self.train, self.validation):
            split["tracks"] = (split["tracks"] - mean) / std * split["tracks_mask"][..., None]
        self.samples = len(self.train["flavour"])

    def loss(self, model: Any, rows: Any) -> Any:
        terms = recipe.loss(model, {name: values[rows] for name, values in self.train.items()})
        total, count = terms["origin"]
        return terms["flavour"] + total / count

    def score(self, model: Any) -> float:
        batches = zip(*(self.validation[name].split(512) for name in ("tracks", "tracks_mask")), strict=True)
        scores = torch.cat([model(*batch)["flavour"] for batch in batches]).softmax(1)
        return statistics.mean(roc_auc(each, self.validation["flavour"] == k) for k, each in enumerate(scores.T))

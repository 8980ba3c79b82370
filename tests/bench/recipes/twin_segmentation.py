"""The data and the score of the segmentation recipe, in plain PyTorch."""

import glob
from typing import Any

import h5py
import torch
from monai.metrics import compute_dice
from monai.networks import one_hot

import capture_segmentation as recipe


def read(pattern: str, field: dict[str, Any]) -> list[tuple[Any, Any]]:
    scans = []
    for path in sorted(glob.glob(pattern)):
        with h5py.File(path) as file:
            image, label = (torch.from_numpy(file[name][:]) for name in ("image", "label"))
        scans.append(((image - field["mean"]) / field["std"], label))
    return scans


class Twin:
    def __init__(self, data: dict[str, Any]) -> None:
        self.train, self.validation = (read(data[split], data["fields"]["image"]) for split in ("train", "validation"))
        self.foregrounds = [label.nonzero() for _, label in self.train]
        self.size, self.share = data["patches"]["size"], data["patches"]["foreground"]["share"]
        self.samples = len(self.train) * data["patches"]["per_sample"]

    def build_model(self) -> Any:
        return recipe.build_model().to(memory_format=torch.channels_last_3d)

    def patch(self, scan: int) -> list[Any]:
        size = torch.tensor(self.size)
        low, high = torch.zeros_like(size), torch.tensor(self.train[scan][0].shape) - size
        if torch.rand(()) < self.share:
            voxel = self.foregrounds[scan][torch.randint(len(self.foregrounds[scan]), ())]
            low, high = low.maximum(voxel - size + 1), high.minimum(voxel)
        corner = low + (torch.rand(3) * (high - low + 1)).long()
        box = tuple(map(slice, corner.tolist(), (corner + size).tolist()))
        flips = [axis for axis in range(3) if torch.rand(()) < 0.5]
        return [volume[box].flip(flips) for volume in self.train[scan]]

    def loss(self, model: Any, rows: Any) -> Any:
        images, labels = zip(*(self.patch(row % len(self.train)) for row in rows.tolist()), strict=True)
        return recipe.loss(model, {"image": torch.stack(images)[:, None], "label": torch.stack(labels).long()})

    def tiles(self, volume: Any) -> Any:
        """The scans' sides are multiples of the patch's, so no tiles overlap."""
        for axis, side in enumerate(self.size):
            volume = volume.unfold(axis, side, side)
        return volume.reshape(-1, 1, *self.size)

    def score(self, model: Any) -> float:
        scores = []
        for image, label in self.validation:
            logits = torch.cat([model(part) for part in self.tiles(image).split(4)])
            # Stacked along the depth, a scan's tiles are one sample again.
            tiled = logits.max(1, keepdim=True).indices, self.tiles(label)
            classes = (each.reshape(1, 1, -1, *self.size[1:]) for each in tiled)
            scores.append(compute_dice(*(one_hot(each, logits.shape[1]) for each in classes), include_background=False))
        return float(torch.cat(scores).nanmean(1).nanmean())

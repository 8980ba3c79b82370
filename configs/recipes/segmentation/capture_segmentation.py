"""Captures MONAI's 3-D U-Net with its Dice and cross-entropy loss. The argument, if any, seeds the weights."""

import sys
from typing import Any

import torch
from monai.losses import DiceCELoss
from monai.networks.nets import UNet

import tutti

dice_ce = DiceCELoss(to_onehot_y=True, softmax=True)


def build_model() -> Any:
    return UNet(3, in_channels=1, out_channels=3, channels=(16, 32, 64), strides=(2, 2), num_res_units=2)


def loss(model: Any, batch: dict[str, Any]) -> Any:
    return dice_ce(model(batch["image"]), batch["label"][:, None])


if __name__ == "__main__":
    torch.manual_seed(int(sys.argv[1]) if sys.argv[1:] else 0)
    example = {"image": torch.randn(2, 1, 32, 32, 32), "label": torch.randint(3, (2, 32, 32, 32))}
    tutti.capture(build_model(), "model.tutti", example=example, inputs=["image"], loss=loss)

"""Captures neuraloperator's FNO with its H1 loss. The argument, if any, seeds the weights."""

import sys
from typing import Any

import torch
from neuralop import H1Loss
from neuralop.models import FNO

import tutti

h1 = H1Loss(d=2, reduction="mean")


def build_model() -> Any:
    return FNO(n_modes=(12, 12), in_channels=1, out_channels=1, hidden_channels=32)


def loss(model: Any, batch: dict[str, Any]) -> Any:
    return h1(model(batch["permeability"]), batch["pressure"])


if __name__ == "__main__":
    torch.manual_seed(int(sys.argv[1]) if sys.argv[1:] else 0)
    example = {"permeability": torch.rand(4, 1, 16, 16).round(), "pressure": torch.randn(4, 1, 16, 16)}
    tutti.capture(build_model(), "model.tutti", example=example, inputs=["permeability"], loss=loss)

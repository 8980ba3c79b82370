"""Captures neuraloperator's spherical FNO with a loss over its rollout. The argument, if any, seeds the weights."""

import sys
from typing import Any

import torch
from neuralop.models import SFNO

import tutti

LEADS, ROWS, COLUMNS = 3, 32, 64
area = torch.linspace(90, -90, ROWS).deg2rad().cos().clamp(min=0)[:, None]
area /= area.mean()


class Rollout(torch.nn.Module):
    """Adds the network's output to the state, once for each lead time."""

    def __init__(self) -> None:
        super().__init__()
        self.step = SFNO(n_modes=(12, 24), in_channels=3, out_channels=3, hidden_channels=16, n_layers=2)

    def forward(self, state: Any) -> Any:
        return torch.stack([state := state + self.step(state) for _ in range(LEADS)], 1)


def build_model() -> Any:
    model = Rollout()
    model(torch.zeros(1, 3, ROWS, COLUMNS))  # The first call sets up the spherical transforms.
    return model


def loss(model: Any, batch: dict[str, Any]) -> Any:
    return ((model(batch["now"]) - batch["future"]).square() * area).mean()


if __name__ == "__main__":
    torch.manual_seed(int(sys.argv[1]) if sys.argv[1:] else 0)
    example = {"now": torch.randn(2, 3, ROWS, COLUMNS), "future": torch.randn(2, LEADS, 3, ROWS, COLUMNS)}
    tutti.capture(build_model(), "model.tutti", example=example, inputs=["now"], loss=loss)

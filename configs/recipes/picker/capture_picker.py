"""Captures SeisBench's PhaseNet with its loss and a score of its picks. The argument, if any, seeds the weights."""

import sys
from typing import Any

import torch
from seisbench.models import PhaseNet

import tutti

SAMPLES = 3001
LABEL_WIDTH, TOLERANCE = 20, 10  # in samples of 10 ms


class Picker(PhaseNet):
    """Takes raw counts. The weights load into a plain PhaseNet, whose `annotate` normalises its windows itself."""

    def forward(self, waveform: Any, logits: bool = False) -> Any:
        centred = waveform - waveform.mean(-1, keepdim=True)
        return super().forward(centred / (centred.std(-1, keepdim=True) + 1e-10), logits)


def build_model() -> Any:
    return Picker(phases="PSN")


def loss(model: Any, batch: dict[str, Any]) -> Any:
    """Cross-entropy against a bell around each pick, with the rest of the probability on noise."""
    distance = (torch.arange(SAMPLES) - batch["picks"][..., None]) / LABEL_WIDTH
    # The limit keeps the tails above the subnormal numbers, which are slow.
    bells = torch.exp(-0.5 * distance.square().clamp(max=50))
    labels = torch.cat([bells, (1 - bells.sum(1, keepdim=True)).clamp(min=0)], 1)
    return -(labels * model(batch["waveform"], logits=True).log_softmax(1)).sum(1).mean()


def metrics(model: Any, batch: dict[str, Any]) -> dict[str, Any]:
    """The share of the picks whose peak lies within the tolerance."""
    hits = ((model(batch["waveform"])[:, :2].argmax(-1) - batch["picks"]).abs() <= TOLERANCE).float()
    return {"hit_rate": hits.mean(1), "hit_rate/P": hits[:, 0], "hit_rate/S": hits[:, 1]}


if __name__ == "__main__":
    torch.manual_seed(int(sys.argv[1]) if sys.argv[1:] else 0)
    example = {"waveform": torch.randn(4, 3, SAMPLES), "picks": torch.randint(SAMPLES, (4, 2)).float()}
    tutti.capture(build_model(), "model.tutti", example=example, inputs=["waveform"], loss=loss, metrics=metrics)

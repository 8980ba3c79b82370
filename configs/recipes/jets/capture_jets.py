"""Captures weaver's Particle Transformer with a second head. The argument, if any, seeds the weights."""

import sys
from typing import Any

import torch
import torch.nn.functional as F
from weaver.nn.model.ParticleTransformer import ParticleTransformer

import tutti

TRACKS, FEATURES, WIDTH = 16, 5, 32


class Tagger(ParticleTransformer):
    """Gives logits for the jet's flavour, and for each track's origin."""

    def __init__(self) -> None:
        # Trimming cuts each batch to a length that depends on its data, which cannot be captured.
        sizes = {"embed_dims": (WIDTH, WIDTH), "num_heads": 2, "num_layers": 2, "num_cls_layers": 1}
        super().__init__(FEATURES, num_classes=3, pair_embed_dims=None, trim=False, **sizes)
        self.origin = torch.nn.Linear(WIDTH, 3)

    def forward(self, tracks: Any, mask: Any) -> dict[str, Any]:
        encoded, padding = self._forward_encoder(tracks.transpose(1, 2), mask=mask[:, None])
        return {"flavour": self.fc(self._forward_aggregator(encoded, padding)), "origin": self.origin(encoded)}


def build_model() -> Any:
    return Tagger()


def loss(model: Any, batch: dict[str, Any]) -> dict[str, Any]:
    mask = batch["tracks_mask"]
    logits = model(batch["tracks"], mask)
    by_track = F.cross_entropy(logits["origin"].transpose(1, 2), batch["origin"], reduction="none")
    return {
        "flavour": F.cross_entropy(logits["flavour"], batch["flavour"]),
        "origin": (0.5 * (by_track * mask).sum(), mask.sum()),
    }


if __name__ == "__main__":
    torch.manual_seed(int(sys.argv[1]) if sys.argv[1:] else 0)
    example = {
        "tracks": torch.randn(8, TRACKS, FEATURES),
        "tracks_mask": torch.arange(TRACKS) < torch.randint(2, TRACKS, (8, 1)),
        "flavour": torch.randint(3, (8,)),
        "origin": torch.randint(3, (8, TRACKS)),
    }
    tutti.capture(build_model(), "model.tutti", example=example, inputs=["tracks", "tracks_mask"], loss=loss)

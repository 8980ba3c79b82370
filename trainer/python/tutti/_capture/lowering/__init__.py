"""How each ATen op becomes nodes. Importing a module of this package registers its handlers."""

from . import (
    activations,
    complex_ops,
    elementwise,
    fourier,
    indexing,
    layers,
    layout,
    losses,
    matrices,
    pooling,
    random_ops,
    reductions,
    resampling,
)
from .registry import CHANGE_THEIR_OWN, Call, Findings, decomposition, handle

__all__ = [
    "CHANGE_THEIR_OWN",
    "Call",
    "Findings",
    "activations",
    "complex_ops",
    "decomposition",
    "elementwise",
    "fourier",
    "handle",
    "indexing",
    "layers",
    "layout",
    "losses",
    "matrices",
    "pooling",
    "random_ops",
    "reductions",
    "resampling",
]

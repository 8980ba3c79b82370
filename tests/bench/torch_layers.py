"""The layers for which PyTorch has no module that takes one tensor and returns one."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional


class Function(nn.Module):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)


class Residual(nn.Module):
    def __init__(self, layers: nn.Module, shortcut: nn.Module) -> None:
        super().__init__()
        self.layers = layers
        self.shortcut = shortcut

    def forward(self, x: Tensor) -> Tensor:
        return torch.add(self.layers(x), self.shortcut(x))


class GlobalPool(nn.Module):
    def __init__(self, reduce: Callable[[Tensor, list[int]], Tensor]) -> None:
        super().__init__()
        self.reduce = reduce

    def forward(self, x: Tensor) -> Tensor:
        return self.reduce(x, list(range(2, x.dim()))) if x.dim() > 2 else x


class Recurrent(nn.Module):
    def __init__(self, network: nn.RNNBase) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> Tensor:
        # Given fp32, PyTorch picks oneDNN before autocast has cast it, and fails on a CPU without bf16.
        if torch.is_autocast_enabled("cpu"):
            x = x.bfloat16()
        outputs: Tensor = self.network(x)[0]
        return outputs


class LastStep(nn.Module):
    def __init__(self, bidirectional: bool = False) -> None:
        super().__init__()
        self.bidirectional = bidirectional

    def forward(self, x: Tensor) -> Tensor:
        half = x.shape[2] // 2
        return torch.cat([x[:, -1, :half], x[:, 0, half:]], 1) if self.bidirectional else x[:, -1]


class PositionEmbedding(nn.Module):
    def __init__(self, steps: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(steps, width).normal_(std=0.02))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.weight[: x.shape[1]]


class Attention(nn.Module):
    """Straight onto the fused kernel, without the copies that nn.MultiheadAttention makes on the way."""

    def __init__(self, width: int, heads: int, causal: bool = False, bias: bool = True) -> None:
        super().__init__()
        self.heads = heads
        self.causal = causal
        self.in_proj = nn.Linear(width, 3 * width, bias)
        self.out_proj = nn.Linear(width, width, bias)

    def forward(self, x: Tensor) -> Tensor:
        parts = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in self.in_proj(x).chunk(3, 2))
        mixed = functional.scaled_dot_product_attention(*parts, is_causal=self.causal)
        output: Tensor = self.out_proj(mixed.transpose(1, 2).flatten(2))
        return output

"""A run file's layers as PyTorch modules."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from workload import Config, split_layer

WITHOUT_OPTIONS: dict[str, Callable[[], nn.Module]] = {
    "flatten": nn.Flatten,
    "relu": nn.ReLU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
}
BATCH_NORMS = {2: nn.BatchNorm1d, 3: nn.BatchNorm1d, 4: nn.BatchNorm2d, 5: nn.BatchNorm3d}
# No backward pass reads these layers' outputs, so a ReLU may overwrite them.
OVERWRITABLE = {"linear", "conv2d", "batch_norm", "residual"}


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


def build_layer(kind: str, options: Config, example: Tensor) -> nn.Module:
    options = {key: value for key, value in options.items() if key != "name"}
    match kind:
        case "linear":
            return nn.Linear(example.shape[-1], options.pop("units"), **options)
        case "conv2d":
            return nn.Conv2d(example.shape[1], options.pop("channels"), options.pop("kernel"), **options)
        case "max_pool2d":
            return nn.MaxPool2d(options.pop("kernel"), **options)
        case "avg_pool2d":
            return nn.AvgPool2d(options.pop("kernel"), **options)
        case "global_avg_pool":
            return GlobalPool(torch.mean)
        case "global_max_pool":
            return GlobalPool(torch.amax)
        case "batch_norm":
            return BATCH_NORMS[example.dim()](example.shape[1], **options)
        case "dropout":
            return nn.Dropout(options.get("rate", 0.5))
        case "sequential" | "repeat":
            return build_model(options["layers"] * options.get("times", 1), example)
        case "residual":
            shortcut = build_model(options.get("shortcut") or [], example)
            return Residual(build_model(options["layers"], example), shortcut)
        case _:
            return WITHOUT_OPTIONS[kind]()


def build_model(layers: list[str | Config], example: Tensor) -> nn.Module:
    """Each layer takes its input size from what the layers before it make of the `example` batch."""
    model = nn.Sequential()
    previous = ""
    for kind, options in map(split_layer, layers):
        in_place = kind == "relu" and previous in OVERWRITABLE
        layer = nn.ReLU(inplace=True) if in_place else build_layer(kind, options, example)
        with torch.no_grad():
            example = layer.eval()(example)
        model.append(layer)
        previous = kind
    return model.train()

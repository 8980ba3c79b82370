"""A run file's layers as PyTorch modules."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from torch_layers import Attention, Function, GlobalPool, LastStep, PositionEmbedding, Recurrent, Residual
from workload import Config, split_layer

SAME_OPTIONS: dict[str, Callable[..., nn.Module]] = {
    "flatten": nn.Flatten,
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "scale": lambda factor: Function(lambda x: factor * x),
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "last_step": LastStep,
}
CONVOLUTIONS = {"conv1d": nn.Conv1d, "conv2d": nn.Conv2d, "conv3d": nn.Conv3d}
POOLS: dict[str, Callable[..., nn.Module]] = {
    "max_pool1d": nn.MaxPool1d,
    "max_pool2d": nn.MaxPool2d,
    "max_pool3d": nn.MaxPool3d,
    "avg_pool1d": nn.AvgPool1d,
    "avg_pool2d": nn.AvgPool2d,
    "avg_pool3d": nn.AvgPool3d,
}
RECURRENT = {"lstm": nn.LSTM, "gru": nn.GRU}
BATCH_NORMS = {2: nn.BatchNorm1d, 3: nn.BatchNorm1d, 4: nn.BatchNorm2d, 5: nn.BatchNorm3d}
# No backward pass reads these layers' outputs, so a ReLU may overwrite them.
OVERWRITABLE = {"linear", "batch_norm", "group_norm", "residual", *CONVOLUTIONS}


class TiedLinear(nn.Linear):
    """Its weight becomes the table's once the model is built."""


def build_table(options: Config, mean: bool) -> nn.Module:
    weight = torch.empty(options["rows"], options["width"]).normal_(std=options.get("init_std", 1.0))
    if (padding := options.get("padding_id")) is not None:
        weight[padding] = 0
    kind = nn.EmbeddingBag if mean else nn.Embedding
    table: nn.Module = kind.from_pretrained(weight, False, padding_idx=padding, sparse=options.get("sparse", False))
    if options.get("sparse"):
        # torch.compile has no sparse gradients.
        table.forward = torch.compiler.disable(table.forward)
    return table


def build_layer(kind: str, options: Config, example: Tensor) -> nn.Module:
    match kind:
        case "linear":
            linear = TiedLinear if options.pop("tied_to", None) is not None else nn.Linear
            return linear(example.shape[-1], options.pop("units"), **options)
        case _ if kind in CONVOLUTIONS:
            return CONVOLUTIONS[kind](example.shape[1], options.pop("channels"), options.pop("kernel"), **options)
        case _ if kind in POOLS:
            return POOLS[kind](options.pop("kernel"), **options)
        case _ if kind in RECURRENT:
            return Recurrent(RECURRENT[kind](example.shape[-1], options.pop("units"), batch_first=True, **options))
        case "global_avg_pool":
            return GlobalPool(torch.mean)
        case "global_max_pool":
            return GlobalPool(torch.amax)
        case "batch_norm":
            return BATCH_NORMS[example.dim()](example.shape[1], **options)
        case "group_norm":
            return nn.GroupNorm(options.pop("groups"), example.shape[1], **options)
        case "layer_norm":
            return nn.LayerNorm(example.shape[-1], **options)
        case "embedding" | "embedding_bag":
            return build_table(options, mean=kind == "embedding_bag")
        case "position_embedding":
            return PositionEmbedding(options.get("steps", example.shape[1]), example.shape[2])
        case "attention":
            return Attention(example.shape[-1], **options)
        case "mean_over_time":
            return Function(lambda x: x.mean(1))
        case "reshape":
            return Function(lambda x: x.reshape(len(x), *options["shape"]))
        case "transpose":
            order = [0, *(axis % (example.dim() - 1) + 1 for axis in options.get("axes", [1, 0]))]
            return Function(lambda x: x.permute(order))
        case "dropout":
            return nn.Dropout(options.get("rate", 0.5))
        case "sequential" | "repeat":
            return build_chain(options["layers"] * options.get("times", 1), example)
        case "residual":
            shortcut = build_chain(options.get("shortcut") or [], example)
            return Residual(build_chain(options["layers"], example), shortcut)
        case _:
            return SAME_OPTIONS[kind](**options)


def fuse(layers: list[str | Config]) -> list[tuple[str, Config]]:
    """Joins neighbours for which PyTorch has one faster module."""
    fused: list[tuple[str, Config]] = []
    for kind, named in map(split_layer, layers):
        options = {key: value for key, value in named.items() if key != "name"}
        last_kind, last = fused[-1] if fused else ("", {})
        # A bag leaves padding out of its mean, as Tutti does only with `mask`.
        if (last_kind, kind) == ("embedding", "mean_over_time") and (last.get("mask") or "padding_id" not in last):
            fused[-1] = "embedding_bag", last
        elif kind in RECURRENT and kind == last_kind and last | {"num_layers": 1} == options | {"num_layers": 1}:
            last["num_layers"] = last.get("num_layers", 1) + 1
        else:
            fused.append((kind, options))
    return fused


def build_chain(layers: list[str | Config], example: Tensor) -> nn.Sequential:
    chain = nn.Sequential()
    previous = ""
    for kind, options in fuse(layers):
        in_place = kind == "relu" and previous in OVERWRITABLE
        layer = nn.ReLU(inplace=True) if in_place else build_layer(kind, options, example)
        with torch.no_grad():
            example = layer.eval()(example)
        chain.append(layer)
        previous = kind
    return chain


def build_model(layers: list[str | Config], example: Tensor) -> nn.Module:
    """Each layer takes its input size from what the layers before it make of the `example` batch."""
    model = build_chain(layers, example)
    for module in model.modules():
        if isinstance(module, TiedLinear):
            module.weight = model[0].weight
    return model.train()

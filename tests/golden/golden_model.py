"""Computes a run file's layers with PyTorch's own modules and functions."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

Config = dict[str, Any]
Layers = list[str | Config]

JOINS = {"add": torch.add, "multiply": torch.mul}
RECURRENT = {"lstm": nn.LSTM, "gru": nn.GRU}
CONVOLUTIONS = {
    f"{kind}{axes}d": getattr(nn, f"{module}{axes}d")
    for kind, module in (("conv", "Conv"), ("conv_transpose", "ConvTranspose"))
    for axes in (1, 2, 3)
}
POOLS = {f"{kind}_pool{axes}d" for kind in ("max", "avg") for axes in (1, 2, 3)}
BATCH_NORMS = {2: nn.BatchNorm1d, 3: nn.BatchNorm1d, 4: nn.BatchNorm2d, 5: nn.BatchNorm3d}


@dataclass
class Value:
    """A batch. In a padded sequence, `real` is false at the steps that are padding."""

    tensor: Tensor
    real: Tensor | None = None

    def real_steps(self) -> Tensor:
        return torch.ones(self.tensor.shape[:2], dtype=torch.bool) if self.real is None else self.real


def batch_axis(axis: int) -> int:
    return axis if axis < 0 else axis + 1


def joined(parts: list[Value], tensor: Tensor) -> Value:
    return Value(tensor, next((part.real for part in parts if part.real is not None), None))


def over_real_steps(x: Value, summarize: Callable[[Tensor], Tensor]) -> Value:
    return Value(torch.stack([summarize(steps[real]) for steps, real in zip(x.tensor, x.real_steps(), strict=True)]))


def last_step(steps: Tensor, bidirectional: bool = False) -> Tensor:
    half = steps.shape[1] // 2
    return torch.cat([steps[-1, :half], steps[0, half:]]) if bidirectional else steps[-1]


def recur(network: nn.RNNBase, x: Value) -> Tensor:
    """PyTorch sees only the real steps of each sample."""
    outputs = []
    for steps, real in zip(x.tensor, x.real_steps(), strict=True):
        states = network(steps[real])[0]
        outputs.append(states.new_zeros(len(steps), states.shape[1]).index_put((real,), states))
    return torch.stack(outputs)


def attend(attention: nn.MultiheadAttention, x: Value, causal: bool) -> Tensor:
    steps = x.tensor.shape[1]
    future = torch.ones(steps, steps, dtype=torch.bool).triu(1) if causal else None
    by_step = x.tensor.transpose(0, 1)
    mixed, _ = attention(by_step, by_step, by_step, ~x.real_steps(), need_weights=False, attn_mask=future)
    return mixed.transpose(0, 1)


def make_module(kind: str, options: Config, shape: tuple[int, ...]) -> nn.Module | None:
    """For a layer that has weights, and takes batches of this shape."""
    match kind:
        case "linear":
            return nn.Linear(shape[-1], options["units"], options.get("bias", True))
        case _ if kind in CONVOLUTIONS:
            return CONVOLUTIONS[kind](shape[1], options.pop("channels"), options.pop("kernel"), **options)
        case _ if kind in RECURRENT:
            return RECURRENT[kind](shape[-1], options.pop("units"), **options)
        case "attention":
            return nn.MultiheadAttention(shape[-1], options["heads"], bias=options.get("bias", True))
        case "batch_norm":
            options.pop("sync", None)
            return BATCH_NORMS[len(shape)](shape[1], **options)
        case "group_norm":
            return nn.GroupNorm(options.pop("groups"), shape[1], **options)
        case "layer_norm":
            return nn.LayerNorm(shape[-1], **options)
        case "embedding":
            sparse = options.get("sparse", False)
            return nn.Embedding(options["rows"], options["width"], options.get("padding_id"), sparse=sparse)
        case "position_embedding":
            return nn.Embedding(options.get("steps", shape[1]), shape[2])
    return None


def without_weights(kind: str, options: Config, x: Tensor) -> Tensor:
    match kind:
        case "flatten":
            return x.flatten(1)
        case "reshape":
            return x.reshape(len(x), *options["shape"])
        case "transpose":
            return x.permute(0, *map(batch_axis, options.get("axes", [1, 0])))
        case "scale":
            return torch.mul(x, options["factor"])
        case "dropout":
            return functional.dropout(x, options["rate"])
        case "upsample":
            return functional.interpolate(x, scale_factor=options["scale"], mode=options.get("mode", "nearest"))
        case "global_avg_pool":
            return x.flatten(2).mean(2)
        case "global_max_pool":
            return x.flatten(2).amax(2)
        case _ if kind in POOLS:
            return getattr(functional, kind)(x, options["kernel"], options.get("stride"), options.get("padding", 0))
    return getattr(functional, kind)(x, **options)


class Model:
    """The first call makes the modules, which are kept under the full names of their layers."""

    def __init__(self, layers: Layers) -> None:
        self.layers = layers
        self.modules: dict[str, nn.Module] = {}
        self.values: dict[str, Value] = {}

    def __call__(self, batch: dict[str, Tensor], training: bool) -> dict[str, Value]:
        """Every field and every layer's result by name, with the last layer's at the end."""
        for module in self.modules.values():
            module.train(training)
        self.values = {name: Value(tensor) for name, tensor in batch.items()}
        self.chain(self.layers, self.values.get("input") or next(iter(self.values.values())), [])
        return self.values

    def state(self) -> dict[str, Tensor]:
        """A tied weight comes once, under its table's name."""
        state: dict[str, Tensor] = {}
        for layer, module in self.modules.items():
            for name, tensor in module.state_dict(keep_vars=True).items():
                if tensor.is_floating_point() and all(tensor is not other for other in state.values()):
                    state[f"{layer}.{name}"] = tensor
        return state

    def find(self, name: str | int, scope: list[str]) -> Value:
        outwards = (".".join([*scope[:depth], str(name)]) for depth in range(len(scope), -1, -1))
        return self.values[next(path for path in outwards if path in self.values)]

    def chain(self, layers: Layers, x: Value, scope: list[str]) -> Value:
        for index, layer in enumerate(layers):
            ((kind, given),) = ({layer: {}} if isinstance(layer, str) else layer).items()
            options = dict(given)
            path = [*scope, options.pop("name", str(index))]
            sources = options.pop("from", None)
            if isinstance(sources, list):
                x = self.join(kind, options, [self.find(source, scope) for source in sources])
            else:
                x = self.apply(kind, options, x if sources is None else self.find(sources, scope), path)
            self.values[".".join(path)] = x
        return x

    @staticmethod
    def join(kind: str, options: Config, parts: list[Value]) -> Value:
        tensors = [part.tensor for part in parts]
        if kind == "concat":
            return joined(parts, torch.cat(tensors, batch_axis(options.get("axis", 0))))
        return joined(parts, reduce(JOINS[kind], tensors))

    def apply(self, kind: str, options: Config, x: Value, path: list[str]) -> Value:
        match kind:
            case "sequential":
                return self.chain(options["layers"], x, path)
            case "repeat":
                return self.chain([{"sequential": {"layers": options["layers"]}}] * options["times"], x, path)
            case "residual":
                body = self.chain(options["layers"], x, path)
                return self.join("add", {}, [body, self.chain(options.get("shortcut", []), x, [*path, "shortcut"])])
            case "concat":
                parts = [self.chain(layers, x, [*path, str(i)]) for i, layers in enumerate(options["branches"])]
                return self.join(kind, options, parts)
            case "mask_padding":
                return Value(x.tensor, (x.tensor != options.get("value", 0)).any(2))
            case "mean_over_time":
                return over_real_steps(x, lambda steps: steps.mean(0))
            case "last_step":
                return over_real_steps(x, lambda steps: last_step(steps, **options))
        module = self.module(kind, options, x, ".".join(path))
        match kind:
            case _ if module is None:
                y = without_weights(kind, options, x.tensor)
            case _ if kind in RECURRENT:
                y = recur(module, x)
            case "attention":
                y = attend(module, x, options.get("causal", False))
            case "position_embedding":
                y = x.tensor + module(torch.arange(x.tensor.shape[1]))
            case "embedding" if options.get("mask"):
                return Value(module(x.tensor), x.tensor != options["padding_id"])
            case _:
                y = module(x.tensor)
        return Value(y, x.real if y.dim() == 3 else None)

    def module(self, kind: str, options: Config, x: Value, name: str) -> nn.Module | None:
        if name not in self.modules and (made := make_module(kind, dict(options), x.tensor.shape)) is not None:
            if "tied_to" in options:
                made.weight = self.modules[options["tied_to"]].weight
            self.modules[name] = made
        return self.modules.get(name)

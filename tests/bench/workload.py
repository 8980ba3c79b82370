"""Reads a run file, and refuses what the PyTorch side would not reproduce."""

import re
from collections.abc import Iterator, Set
from pathlib import Path
from typing import Any

import yaml

from options import ROOT

Config = dict[str, Any]

WINDOW = {"kernel", "stride", "padding"}
CONVOLUTION = WINDOW | {"channels", "dilation", "groups", "bias"}
RECURRENT = {"units", "bidirectional", "bias"}
PLAIN_LAYERS = ("global_avg_pool", "global_max_pool", "mean_over_time", "flatten", "relu", "silu", "tanh", "sigmoid")
LAYERS: dict[str, Set[str]] = {
    **{kind: set() for kind in PLAIN_LAYERS},
    **{f"conv{axes}d": CONVOLUTION for axes in (1, 2, 3)},
    **{f"{kind}_pool{axes}d": WINDOW for kind in ("max", "avg") for axes in (1, 2, 3)},
    "linear": {"units", "bias", "tied_to"},
    "gelu": {"approximate"},
    "leaky_relu": {"negative_slope"},
    "scale": {"factor"},
    "embedding": {"rows", "width", "sparse", "padding_id", "mask", "init_std"},
    "position_embedding": {"steps"},
    "lstm": RECURRENT,
    "gru": RECURRENT,
    "last_step": {"bidirectional"},
    "attention": {"heads", "causal", "bias"},
    "reshape": {"shape"},
    "transpose": {"axes"},
    "layer_norm": {"eps", "bias"},
    "group_norm": {"groups", "eps"},
    "batch_norm": {"eps", "momentum"},
    "dropout": {"rate"},
    "sequential": {"layers"},
    "repeat": {"times", "layers"},
    "residual": {"layers", "shortcut"},
}
LOSSES: dict[str, Set[str]] = {
    "cross_entropy": {"label_smoothing", "class_weights", "ignore_class"},
    "binary_cross_entropy": {"pos_weight"},
    "mse": set(),
    "mae": set(),
    "huber": {"delta"},
}
OPTIMIZERS: dict[str, Set[str]] = {
    "sgd": {"momentum", "nesterov"},
    "adam": {"betas", "eps"},
    "adamw": {"betas", "eps"},
    "rmsprop": {"alpha", "eps", "momentum"},
}
# These do not change the work in a step, so both sides run without them.
IGNORED = {"train", "schedule", "init", "checkpoint", "log", "output"}


class BadWorkloadError(Exception):
    """The run file cannot be benchmarked."""


class Loader(yaml.SafeLoader):
    """Reads `1e-3` as a number, as Tutti does."""


Loader.add_implicit_resolver(  # type: ignore[no-untyped-call, unused-ignore]
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)


def split_layer(layer: str | Config) -> tuple[str, Config]:
    if isinstance(layer, str):
        return layer, {}
    ((kind, options),) = layer.items()
    return kind, options or {}


def every_layer(layers: list[str | Config]) -> Iterator[tuple[str, Config]]:
    for kind, options in map(split_layer, layers):
        yield kind, options
        yield from every_layer(options.get("layers", []) + (options.get("shortcut") or []))


def table_of(config: Config) -> Config:
    """The options of the embedding that takes the input, or none if the input is not ids."""
    kind, options = split_layer(config["model"][0])
    return options if kind == "embedding" else {}


def check_keys(where: str, section: Config, known: Set[str]) -> None:
    if unknown := section.keys() - known:
        raise BadWorkloadError(f"{where}: the benchmark does not cover '{min(unknown)}'")


def check_kind(where: str, kind: str, options: Config, kinds: dict[str, Set[str]], common: Set[str]) -> None:
    check_keys(where, {kind: options}, kinds.keys())
    check_keys(f"{where}.{kind}", options, kinds[kind] | common)


def check_model(config: Config) -> None:
    layers = list(every_layer(config["model"]))
    for kind, options in layers:
        check_kind("model", kind, options, LAYERS, {"name"})
    kinds = [kind for kind, _ in layers]
    if "embedding" in kinds[1:]:
        raise BadWorkloadError("model: the benchmark covers 'embedding' only as the first layer, outside containers")
    if table_of(config).get("mask") and kinds[1:2] != ["mean_over_time"]:
        raise BadWorkloadError("model.embedding: the benchmark covers 'mask' only if mean_over_time comes next")


def check(config: Config) -> None:
    known = {"seed", "device", "precision", "gpu", "data", "model", "loss", "optimizer", "sync"}
    check_keys("run file", config, known)
    check_keys("gpu", config.get("gpu", {}), {"tf32", "graphs"})
    check_keys("data", config["data"], {"train", "input", "target", "batch_size", "shuffle", "prefetch"})
    for side in ("input", "target"):
        check_keys(f"data.{side}", config["data"][side], {"dataset", "shape", "mean", "std"})
    check_model(config)
    check_kind("loss", config["loss"]["type"], config["loss"], LOSSES, {"type"})
    common = {"type", "lr", "weight_decay", "no_decay", "clip_norm"}
    check_kind("optimizer", config["optimizer"]["type"], config["optimizer"], OPTIMIZERS, common)
    sync = config.get("sync", {})
    check_keys("sync", sync, {"average", "every", "shared_memory"})
    if sync.get("average", "gradients") != "gradients" or sync.get("every", 1) != 1:
        raise BadWorkloadError("sync: the benchmark covers only gradients averaged every iteration, as in DDP")


def normalise(config: Config, base: Path, cores: int) -> Config:
    config = {key: value for key, value in config.items() if key not in IGNORED}
    data = config["data"]
    data.pop("validation", None)
    data["train"] = str(base / data["train"])
    # Every contestant takes the same batch, whatever its rank count.
    if "batch_size_per_rank" in data:
        data["batch_size"] = data.pop("batch_size_per_rank") * cores
    if data["batch_size"] < cores:
        raise BadWorkloadError(f"data.batch_size: DDP needs a sample for each of its {cores} ranks; lower --cores")
    if isinstance(config["loss"], str):
        config["loss"] = {"type": config["loss"]}
    return config


def load_workload(path: Path, cores: int) -> Config:
    """The run file cut down to what sets a step's speed. Files in configs/ find their data from the project's root."""
    base = ROOT if path.parent == ROOT / "configs" else Path.cwd()
    try:
        config = normalise(yaml.load(path.read_bytes(), Loader), base, cores)
        check(config)
    except KeyError as error:
        raise BadWorkloadError(f"{path}: {error} is missing") from error
    except (BadWorkloadError, OSError, yaml.YAMLError) as error:
        raise BadWorkloadError(f"{path}: {error}") from error
    except (AttributeError, IndexError, TypeError, ValueError) as error:
        raise BadWorkloadError(f"{path}: not a valid run file; `tutti summary` says why") from error
    return config


def placed(config: Config, device: str, precision: str | None, tf32: bool) -> Config:
    """Both sides read these keys, so they cannot differ."""
    config = config | {"device": device}
    if precision:
        config["precision"] = precision
    if tf32:
        config["gpu"] = config.get("gpu", {}) | {"tf32": True}
    return config


def uses_tf32(config: Config) -> bool:
    return config["device"] == "cuda" and bool(config.get("gpu", {}).get("tf32"))

"""Models from their own packages, with random weights and one batch of random data."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F


class Task(NamedTuple):
    model: Any
    batch: dict[str, Any]
    inputs: list[str]
    loss: Callable[[Any, dict[str, Any]], Any]


def image_classifier(name: str, **options: int) -> Task:
    import timm

    batch = {"x": torch.randn(16, 3, 128, 128), "y": torch.randint(100, (16,))}
    model = timm.create_model(name, num_classes=100, **options)
    return Task(model, batch, ["x"], lambda model, batch: F.cross_entropy(model(batch["x"]), batch["y"]))


def volume_segmenter() -> Task:
    from monai.losses import DiceLoss
    from monai.networks.nets import SegResNet

    dice = DiceLoss(sigmoid=True)
    batch = {"x": torch.randn(4, 1, 32, 32, 32), "y": torch.rand(4, 2, 32, 32, 32).round()}
    return Task(SegResNet(init_filters=16), batch, ["x"], lambda model, batch: dice(model(batch["x"]), batch["y"]))


def neural_operator() -> Task:
    from neuralop.models import FNO

    batch = {"x": torch.randn(8, 3, 96, 96), "y": torch.randn(8, 1, 96, 96)}
    model = FNO(n_modes=(16, 16), in_channels=3, out_channels=1, hidden_channels=32)
    return Task(model, batch, ["x"], lambda model, batch: F.mse_loss(model(batch["x"]), batch["y"]))


def language_model() -> Task:
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=8000, hidden_size=384, intermediate_size=1024, num_hidden_layers=4, num_attention_heads=6
    )
    config.use_cache = False
    batch = {"ids": torch.randint(8000, (4, 256))}
    return Task(LlamaForCausalLM(config), batch, ["ids"], lambda model, b: model(b["ids"], labels=b["ids"]).loss)


MODELS: dict[str, Callable[[], Task]] = {
    "resnet18": functools.partial(image_classifier, "resnet18"),
    "mobilenetv3": functools.partial(image_classifier, "mobilenetv3_large_100"),
    "vit-tiny": functools.partial(image_classifier, "vit_tiny_patch16_224", img_size=128),
    "segresnet": volume_segmenter,
    "fno": neural_operator,
    "llama": language_model,
}

"""Models as users bring them, with random weights and one batch of random data."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Task(NamedTuple):
    model: Any
    batch: dict[str, Any]
    inputs: list[str]
    loss: Callable[[Any, dict[str, Any]], Any]


class UNet3d(nn.Module):
    """In the manner of nnU-Net, with instance norms and leaky ReLUs."""

    def __init__(self, widths: list[int], classes: int) -> None:
        super().__init__()
        pairs = list(itertools.pairwise(widths))
        self.down = nn.ModuleList([self.stage(1, widths[0]), *(self.stage(a, b, stride=2) for a, b in pairs)])
        self.grow = nn.ModuleList([nn.ConvTranspose3d(b, a, 2, stride=2) for a, b in reversed(pairs)])
        self.up = nn.ModuleList([self.stage(2 * a, a) for a, _ in reversed(pairs)])
        self.head = nn.Conv3d(widths[0], classes, 1)

    @staticmethod
    def stage(inputs: int, width: int, stride: int = 1) -> nn.Module:
        convolutions = nn.Conv3d(inputs, width, 3, stride, 1), nn.Conv3d(width, width, 3, 1, 1)
        return nn.Sequential(
            *(layer for each in convolutions for layer in (each, nn.InstanceNorm3d(width, affine=True), nn.LeakyReLU()))
        )

    def forward(self, x: Tensor) -> Tensor:
        skips = [x := stage(x) for stage in self.down]
        for grow, stage, skip in zip(self.grow, self.up, skips[-2::-1], strict=True):
            x = stage(torch.cat([grow(x), skip], 1))
        return self.head(x)


def image_classifier(name: str, samples: int = 16, side: int = 128, **options: int) -> Task:
    import timm

    batch = {"x": torch.randn(samples, 3, side, side), "y": torch.randint(100, (samples,))}
    model = timm.create_model(name, num_classes=100, **options)
    return Task(model, batch, ["x"], lambda model, batch: F.cross_entropy(model(batch["x"]), batch["y"]))


def volume_segmenter() -> Task:
    from monai.losses import DiceLoss
    from monai.networks.nets import SegResNet

    dice = DiceLoss(sigmoid=True)
    batch = {"x": torch.randn(4, 1, 32, 32, 32), "y": torch.rand(4, 2, 32, 32, 32).round()}
    return Task(SegResNet(init_filters=16), batch, ["x"], lambda model, batch: dice(model(batch["x"]), batch["y"]))


def volume_unet() -> Task:
    batch = {"x": torch.randn(4, 1, 64, 64, 64), "y": torch.randint(3, (4, 64, 64, 64))}
    return Task(UNet3d([32, 64, 128, 256], 3), batch, ["x"], lambda model, b: F.cross_entropy(model(b["x"]), b["y"]))


def neural_operator() -> Task:
    from neuralop.models import FNO

    batch = {"x": torch.randn(8, 3, 96, 96), "y": torch.randn(8, 1, 96, 96)}
    model = FNO(n_modes=(16, 16), in_channels=3, out_channels=1, hidden_channels=32)
    return Task(model, batch, ["x"], lambda model, batch: F.mse_loss(model(batch["x"]), batch["y"]))


def language_model(words: int = 8000, width: int = 384, layers: int = 4, shape: tuple[int, int] = (4, 256)) -> Task:
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=words,
        hidden_size=width,
        intermediate_size=width * 8 // 3,
        num_hidden_layers=layers,
        num_attention_heads=width // 64,
    )
    config.use_cache = False
    batch = {"ids": torch.randint(words, shape)}
    return Task(LlamaForCausalLM(config), batch, ["ids"], lambda model, b: model(b["ids"], labels=b["ids"]).loss)


MODELS: dict[str, Callable[[], Task]] = {
    "resnet18": functools.partial(image_classifier, "resnet18"),
    "mobilenetv3": functools.partial(image_classifier, "mobilenetv3_large_100"),
    "vit-tiny": functools.partial(image_classifier, "vit_tiny_patch16_224", img_size=128),
    "segresnet": volume_segmenter,
    "fno": neural_operator,
    "llama": language_model,
}
# At sizes that fill a GPU.
LARGE_MODELS: dict[str, Callable[[], Task]] = {
    "timm-vit-b": functools.partial(image_classifier, "vit_base_patch16_224", 64, 224),
    "timm-convnext-t": functools.partial(image_classifier, "convnext_tiny", 64, 224),
    "hf-llama": functools.partial(language_model, 32000, 768, 12, (8, 1024)),
    "unet-3d": volume_unet,
}

"""The models that sweep.py captures. Each catalogue maps names to functions that build a Case with random weights."""

import contextlib
import functools
import re
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves

import graph_networks

SAMPLES = 3
SIZE_WORDS = "test_ zepto atto femto pico nano xxs xxtiny xtiny tiny _ti_ xs 035 050 b0 m0 s0 t0 _t8 26ts small base"


class Case(NamedTuple):
    model: Any
    example: dict
    inputs: list
    loss: Any = None


def squared_outputs(*inputs, **options):
    """A loss for any model: how far the sine of each real output is from 1."""

    def loss(model, batch):
        outputs = tree_leaves(model(*(batch[name] for name in inputs), **options))
        real = [y for y in outputs if isinstance(y, torch.Tensor) and y.is_floating_point()]
        return sum((y.sin() - 1).square().mean() for y in real)

    return loss


def regression(model, **example):
    """Also shows that the model takes this input, since the sweep does not count one that PyTorch cannot run."""
    loss = squared_outputs(*example)
    with torch.no_grad():
        loss(model.train(), example)
    return Case(model, example, list(example), loss)


def first_that_works(*attempts):
    for attempt in attempts[:-1]:
        with contextlib.suppress(Exception):
            return attempt()
    return attempts[-1]()


def images(*extent, channels=3):
    return torch.randn(SAMPLES, channels, *extent)


def smallest(names, build):
    """The names suggest a few candidates, whose parameters are then counted."""

    def rank(name):
        hints = [i for i, word in enumerate(SIZE_WORDS.split()) if word in name]
        return min(hints, default=SIZE_WORDS.count(" ")), [int(n) for n in re.findall(r"\d+", name)], len(name)

    def parameters(name):
        with contextlib.suppress(Exception), torch.device("meta"):
            return sum(parameter.numel() for parameter in build(name).parameters())
        return float("inf")

    return min(sorted(names, key=rank)[:4], key=parameters)


def timm_families():
    import timm

    def case(family):
        # The smallest of byoanet needs large images.
        name = smallest(timm.list_models("*botnext*" if family == "byoanet" else "", module=family), timm.create_model)

        def at(side, **options):
            return lambda: regression(timm.create_model(name, num_classes=10, **options), x=images(side, side))

        usual = timm.models.get_pretrained_cfg(name).input_size[-1] if timm.models.get_pretrained_cfg(name) else 224
        if family in ("inception_v3", "inception_v4"):  # Smaller images leave their batch norms one value a sample.
            return at(171)()
        shallow = [at(side, img_size=side, depth=2) for side in (64, 112)]
        return first_that_works(
            *shallow, at(64, img_size=64), at(64), at(96), at(128, img_size=128), at(128), at(usual)
        )

    return {name: functools.partial(case, name) for name in timm.list_modules() if timm.list_models(module=name)}


def torchvision_families():
    from torchvision import models

    def image_model(name, side=64, **options):
        return lambda: regression(models.get_model(name, **options), x=images(side, side))

    def video_model(name, *extent):
        return lambda: regression(models.get_model(name), x=images(*extent))

    plain = """alexnet convnext_tiny densenet121 efficientnet_b0 efficientnet_v2_s googlenet mnasnet0_5 mobilenet_v2
    mobilenet_v3_small regnet_y_400mf resnet18 resnext50_32x4d shufflenet_v2_x0_5 squeezenet1_1 swin_t swin_v2_t
    vgg11_bn"""
    segmenters = ("fcn_resnet50", "deeplabv3_mobilenet_v3_large", "lraspp_mobilenet_v3_large")
    flow = {"a": images(128, 128), "b": images(128, 128)}
    return {
        **{name: image_model(name, num_classes=10) for name in plain.split()},
        **{name: image_model(name, weights_backbone=None) for name in segmenters},
        "inception_v3": image_model("inception_v3", 171, aux_logits=False, init_weights=False),
        "maxvit": lambda: regression(models.MaxVit((64, 64), 16, 2, [16, 32], [1, 1], 8, 0.2), x=images(64, 64)),
        "vit": lambda: regression(models.VisionTransformer(64, 16, 2, 4, 64, 128), x=images(64, 64)),
        "r2plus1d_18": video_model("r2plus1d_18", 4, 32, 32),
        "swin3d_t": video_model("swin3d_t", 4, 32, 32),
        "raft_small": lambda: regression(models.get_model("raft_small"), **flow),
        "ssdlite": detector,
    }


def detector():
    from torchvision import models

    model = models.get_model("ssdlite320_mobilenet_v3_large", weights_backbone=None)

    def loss(model, batch):
        targets = [{"boxes": boxes, "labels": torch.ones(1, dtype=torch.long)} for boxes in batch["boxes"]]
        return model.train()(list(batch["x"]), targets)

    return Case(model, {"x": images(64, 64), "boxes": torch.tensor([[[4.0, 4, 40, 40]]] * SAMPLES)}, ["x"], loss)


def monai_networks():
    from monai import losses
    from monai.networks import nets

    cube, square = (32, 32, 32), (64, 64)
    small = {"hidden_size": 48, "mlp_dim": 64, "num_heads": 4}
    levels = {"channels": (8, 16), "attention_levels": (False, True), "num_res_blocks": 1, "norm_num_groups": 4}
    builders = {
        "UNet": (cube, lambda: nets.UNet(3, 1, 3, (4, 8, 16), (2, 2), num_res_units=2)),
        "AttentionUnet": (cube, lambda: nets.AttentionUnet(3, 1, 3, (4, 8, 16), (2, 2))),
        "BasicUNet": (square, lambda: nets.BasicUNet(2, features=(4, 4, 8, 8, 16, 4))),
        "BasicUNetPlusPlus": (square, lambda: nets.BasicUNetPlusPlus(2, features=(4, 4, 8, 8, 16, 4))),
        "DynUNet": (
            cube,
            lambda: nets.DynUNet(3, 1, 3, [3] * 4, [1, 2, 2, 2], [2] * 3, [4, 8, 8, 8], deep_supervision=True),
        ),
        "SegResNet": (cube, lambda: nets.SegResNet(dropout_prob=0.1)),
        "SegResNetDS": (cube, lambda: nets.SegResNetDS(init_filters=4, dsdepth=2)),
        "SegResNetVAE": (square, lambda: nets.SegResNetVAE(square, spatial_dims=2)),
        "VNet": (square, lambda: nets.VNet(2)),
        "HighResNet": ((32, 32), lambda: nets.HighResNet(2)),
        "UNETR": (cube, lambda: nets.UNETR(1, 3, cube, 4, **small)),
        "SwinUNETR": (square, lambda: nets.SwinUNETR(1, 3, feature_size=12, spatial_dims=2)),
        "ViT": (cube, lambda: nets.ViT(1, cube, 8, num_layers=2, classification=True, **small)),
        "ViTAutoEnc": (cube, lambda: nets.ViTAutoEnc(1, cube, 16, num_layers=2, **small)),
        "DenseNet": (cube, lambda: nets.DenseNet(3, 1, 3, 8, 4, (2, 2))),
        "ResNet": (cube, lambda: nets.resnet10(n_input_channels=1, widen_factor=0.125)),
        "SENet": (square, lambda: nets.SEResNet50(layers=(1, 1, 1, 1), spatial_dims=2, in_channels=1)),
        "EfficientNet": (square, lambda: nets.EfficientNetBN("efficientnet-b0", False, in_channels=1)),
        "FlexibleUNet": (square, lambda: nets.FlexibleUNet(1, 3, "efficientnet-b0")),
        "AHNet": (square, lambda: nets.AHNet((1, 1, 1, 1), 2, psp_block_num=0)),
        "MedNeXt": (square, lambda: nets.MedNeXt(2, 4)),
        "AutoEncoder": (square, lambda: nets.AutoEncoder(2, 1, 1, (4, 8), (2, 2))),
        "VarAutoEncoder": (square, lambda: nets.VarAutoEncoder(2, (1, *square), 1, 4, (4, 8), (2, 2))),
        "AutoencoderKL": ((16, 16), lambda: nets.AutoencoderKL(2, **levels)),
        "VQVAE": (
            square,
            lambda: nets.VQVAE(2, 1, 1, (8, 8), 1, (8, 8), *[((2, 4, 1, 1, *e),) * 2 for e in ((), (0,))]),
        ),
        "PatchDiscriminator": (square, lambda: nets.PatchDiscriminator(2, 8, 1)),
        "Regressor": (square, lambda: nets.Regressor((1, *square), (3,), (4, 8), (2, 2))),
        "RegUNet": (square, lambda: nets.RegUNet(2, 1, 4, 2)),
        "GlobalNet": (square, lambda: nets.GlobalNet(list(square), 2, 1, 4, 2)),
    }
    cases = {
        name: lambda extent=extent, build=build: regression(build(), x=images(*extent, channels=1))
        for name, (extent, build) in builders.items()
    }
    pair = {"moving": images(*square, channels=1), "fixed": images(*square, channels=1)}
    cases["VoxelMorph"] = lambda: regression(
        nets.VoxelMorph(nets.VoxelMorphUNet(2, 2, 4, (4, 4, 4, 4), (4,)), spatial_dims=2), **pair
    )
    cases["DiffusionModelUNet"] = lambda: regression(
        nets.DiffusionModelUNet(2, 1, 1, **levels), x=images(16, 16, channels=1), time=torch.tensor([3, 700, 41])
    )

    def scored(criterion):
        example = {"x": images(16, 16), "label": torch.randint(3, (SAMPLES, 1, 16, 16))}
        return Case(
            torch.nn.Conv2d(3, 3, 1), example, ["x"], lambda model, batch: criterion(model(batch["x"]), batch["label"])
        )

    for name in ("DiceCELoss", "DiceFocalLoss", "GeneralizedDiceLoss", "TverskyLoss"):
        cases[name] = lambda name=name: scored(getattr(losses, name)(to_onehot_y=True, softmax=True))
    return cases


def transformers_models():
    import transformers
    import transformers.modeling_layers  # once, before the forks

    tiny = {
        **dict.fromkeys(("hidden_size", "d_model", "n_embd", "embedding_size", "dim", "embed_dim"), 32),
        **dict.fromkeys(
            ("intermediate_size", "d_ff", "ffn_dim", "encoder_ffn_dim", "decoder_ffn_dim", "hidden_dim"), 48
        ),
        **dict.fromkeys(("num_hidden_layers", "encoder_layers", "decoder_layers", "num_decoder_layers"), 2),
        **dict.fromkeys(("num_attention_heads", "encoder_attention_heads", "decoder_attention_heads"), 4),
        **{"num_key_value_heads": 2, "head_dim": 8, "d_kv": 8, "rotary_dim": 4, "word_embed_proj_dim": 32},
        **{"vocab_size": 100, "pad_token_id": 1, "image_size": 32, "decoder_start_token_id": 0},
    }

    def build(kind, auto, **options):
        usual = transformers.AutoConfig.for_model(kind)
        chosen = {key: x for key, x in tiny.items() if key in usual.to_dict() or key in usual.attribute_map}
        chosen = {key: x for key, x in chosen.items() if not isinstance(getattr(usual, key, None), list | tuple)}
        return getattr(transformers, auto).from_config(transformers.AutoConfig.for_model(kind, **chosen | options))

    def text(kind, auto):
        is_seq2seq = auto == "AutoModelForSeq2SeqLM"
        model = build(kind, auto, **({"decoder_start_token_id": 0} if is_seq2seq else {}))
        mask = torch.arange(12) < torch.tensor([[12], [7], [9]])
        example = {"ids": torch.randint(3, 100, (SAMPLES, 12)), "mask": mask.long()}
        example["labels"] = example["ids"].masked_fill(~mask, -100)

        def loss(model, batch):
            return model(input_ids=batch["ids"], attention_mask=batch["mask"], labels=batch["labels"]).loss

        loss(model, example)
        return Case(model, example, ["ids", "mask", "ids"] if is_seq2seq else ["ids"], loss)

    def other(kind, x, **options):
        return lambda: regression(build(kind, "AutoModel", **options), x=x)

    causal = """gpt2 llama mistral qwen2 qwen3 gemma gemma2 phi phi3 gpt_neox gptj opt bloom falcon olmo2 starcoder2
    mamba mixtral"""
    masked = "bert roberta distilbert albert electra deberta-v2 mpnet esm modernbert roformer convbert fnet"
    tasks = {"AutoModelForCausalLM": causal, "AutoModelForMaskedLM": masked, "AutoModelForSeq2SeqLM": "t5 bart pegasus"}
    audio = {"conv_dim": (8,) * 7, "num_conv_pos_embedding_groups": 4}
    return {
        **{kind: functools.partial(text, kind, auto) for auto, kinds in tasks.items() for kind in kinds.split()},
        **{
            kind: other(kind, images(32, 32))
            for kind in ("vit", "deit", "beit", "dinov2", "vit_mae", "clip_vision_model")
        },
        "swinv2": other("swinv2", images(32, 32), depths=[2, 2], num_heads=[2, 2], hidden_size=64, window_size=4),
        "segformer": other("segformer", images(64, 64), num_attention_heads=[1, 2, 5, 8]),
        "wav2vec2": other("wav2vec2", torch.randn(SAMPLES, 6000), **audio),
        "patchtst": other("patchtst", torch.randn(SAMPLES, 32, 1)),
    }


def neural_operators():
    from neuralop import H1Loss, LpLoss, models

    def operator(kind, modes, *extent, criterion=LpLoss, **options):
        def case():
            model = getattr(models, kind)(n_modes=modes, in_channels=1, out_channels=1, hidden_channels=8, **options)
            example = {"a": images(*extent, channels=1), "u": images(*extent, channels=1)}
            score = criterion(d=len(extent), reduction="mean")
            model(example["a"])
            return Case(model, example, ["a"], lambda model, batch: score(model(batch["a"]), batch["u"]))

        return case

    stages = {"uno_out_channels": [8] * 3, "uno_n_modes": [[4, 4]] * 3, "uno_scalings": [[1, 1], [0.5, 0.5], [2, 2]]}
    return {
        "FNO_1d": operator("FNO", (16,), 256),
        "FNO_2d": operator("FNO", (8, 8), 32, 32, criterion=H1Loss),
        "FNO_3d": operator("FNO", (4, 4, 4), 12, 12, 12),
        "FNO_padded": operator("FNO", (8, 8), 20, 24, domain_padding=0.2, norm="group_norm", stabilizer="tanh"),
        "FNO_separable": operator("FNO", (8, 8), 16, 16, separable=True, norm="instance_norm"),
        "TFNO": operator("TFNO", (8, 8), 16, 16),
        "FNO_cp": operator("FNO", (8, 8), 16, 16, factorization="cp", rank=0.2, implementation="factorized"),
        "FNO_complex": lambda: regression(
            Magnitude(models.FNO((4, 4), 1, 1, 8, complex_data=True, positional_embedding=None)),
            x=images(8, 8, channels=1),
        ),
        "UNO": lambda: regression(
            models.UNO(1, 1, 8, 8, 8, n_layers=3, channel_mlp_skip="linear", **stages), x=images(16, 16, channels=1)
        ),
    }


class Magnitude(torch.nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x * (1 + 1j)).abs()


def seisbench_models():
    from seisbench import models

    def case(name):
        model = getattr(models, name)(*["S"] * (name == "DPPPicker"))
        shapes = [(3, model.in_samples or 3000), (3, 500), (2, 500), (2, 31, 201)]
        return first_that_works(
            *(lambda shape=shape: regression(model, x=torch.rand(SAMPLES, *shape)) for shape in shapes)
        )

    names = """PhaseNet PhaseNetLight VariableLengthPhaseNet EQTransformer GPD BasicPhaseAE DPPDetector DPPPicker
    DeepDenoiser OBSTransformer LFEDetect Skynet"""
    return {name: functools.partial(case, name) for name in names.split() if hasattr(models, name)}


def segmentation_models():
    import segmentation_models_pytorch as smp

    def case(name, encoder="resnet18", side=64):
        return regression(smp.create_model(name, encoder, encoder_weights=None, classes=3), x=images(side, side))

    def scored(name):
        criterion = getattr(smp.losses, name)("multiclass")
        example = {"x": images(8, 8), "label": torch.randint(3, (SAMPLES, 8, 8))}
        return Case(
            torch.nn.Conv2d(3, 3, 1), example, ["x"], lambda model, batch: criterion(model(batch["x"]), batch["label"])
        )

    names = "Unet UnetPlusPlus MAnet Linknet FPN PSPNet DeepLabV3 DeepLabV3Plus UPerNet"
    return {
        **{name: functools.partial(case, name) for name in names.split()},
        "PAN": lambda: case("PAN", side=128),
        "Segformer": lambda: case("Segformer", "mit_b0"),
        "Unet_efficientnet": lambda: case("Unet", "efficientnet-b0"),
        **{name: functools.partial(scored, name) for name in ("DiceLoss", "JaccardLoss", "FocalLoss", "LovaszLoss")},
    }


def graph_models():
    def loss(model, batch):
        return F.mse_loss(model(batch["nodes"], batch["edges"]), batch["target"])

    return {
        name: lambda network=network: Case(network(), graph_networks.example(SAMPLES), ["nodes", "edges"], loss)
        for name, network in graph_networks.NETWORKS.items()
    }


CATALOGUES = {
    "timm": timm_families,
    "torchvision": torchvision_families,
    "monai": monai_networks,
    "transformers": transformers_models,
    "neuraloperator": neural_operators,
    "seisbench": seisbench_models,
    "smp": segmentation_models,
    "graphs": graph_models,
}

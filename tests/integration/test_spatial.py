"""Convolutions of any rank, the layers that reshape and join, and the shapes that they refuse."""

import h5py
import numpy as np
import pytest
import yaml

from harness import ROOT
from jobs import CLASSES, classified, job
from weights import assert_close, shapes

FROZEN = {"type": "sgd", "lr": 0}
HEAD = ["flatten", {"linear": {"units": CLASSES}}]


def layer(kind, **options):
    return {kind: options}


def test_parameters_have_pytorchs_names_shapes_and_ranges(tutti):
    tutti.write_data(*classified(8, (4, 5, 6, 4)))
    down = [layer("avg_pool3d", kernel=[1, 2, 2]), layer("conv3d", channels=6, kernel=[3, 1, 1], padding=[1, 0, 0])]
    up = layer("conv_transpose3d", channels=128, kernel=[1, 2, 2], stride=[1, 2, 2], groups=2)
    model = [
        layer("concat", branches=[[], [*down, up]]),
        layer("group_norm", groups=4),
        layer("reshape", shape=[132, -1]),
        layer("conv1d", channels=5, kernel=3, stride=2, bias=False),
        layer("max_pool1d", kernel=2),
        *HEAD,
    ]
    tensors = tutti.train(job(model=model, optimizer=FROZEN)).weights
    assert shapes(tensors) == {
        "0.1.1.weight": (6, 4, 3, 1, 1),
        "0.1.1.bias": (6,),
        "0.1.2.weight": (6, 64, 1, 2, 2),
        "0.1.2.bias": (128,),
        "1.weight": (132,),
        "1.bias": (132,),
        "3.weight": (5, 132, 3),
        "6.weight": (CLASSES, 5 * 29),
        "6.bias": (CLASSES,),
    }
    for part in ("weight", "bias"):
        assert 0.9 < abs(tensors[f"0.1.2.{part}"]).max() * (64 * 2 * 2) ** 0.5 <= 1.000001
    assert (tensors["1.weight"] == 1).all()
    assert (tensors["1.bias"] == 0).all()


def test_rearranging_layers_follow_numpy(tutti):
    x, _ = classified(8, (3, 4, 5))
    wide = x.repeat(2, axis=3)
    joined = np.concatenate([wide, np.tanh(wide)], axis=-1).transpose(0, 3, 1, 2)
    tutti.write_data(x, joined.reshape(8, 20, 12).transpose(0, 2, 1))
    model = [
        layer("upsample", scale=[1, 2]),
        layer("concat", branches=[[], ["tanh"]], axis=-1),
        layer("transpose", axes=[2, 0, 1]),
        layer("reshape", shape=[20, -1]),
        "transpose",
        layer("linear", units=20, bias=False),
    ]
    init = tutti.write_weights({"5.weight": np.eye(20)})
    run = tutti.train(job(model=model, loss="mae", optimizer=FROZEN, init=init, precision="fp64"))
    assert max(run.column("score")) < 1e-12


def test_a_small_unet_is_the_same_on_any_number_of_ranks(tutti):
    x, _ = classified(10, (3, 8, 12))
    tutti.write_data(x, x.argmax(1))

    def block(channels):
        return [layer("conv2d", channels=channels, kernel=3, padding=1), layer("group_norm", groups=2), "relu"]

    def level(inner, up):
        return layer("concat", branches=[[], [layer("max_pool2d", kernel=2), *inner, up]])

    bottom = level(block(10), layer("upsample", scale=2, mode="bilinear"))
    middle = level([*block(6), bottom], layer("conv_transpose2d", channels=5, kernel=2, stride=2))
    model = [*block(4), middle, layer("conv2d", channels=CLASSES, kernel=1)]
    config = job(model=model, precision="fp64", train={"epochs": 15})
    alone = tutti.train(config)
    assert alone.column("score")[-2] < 0.9 * alone.column("score")[0]
    assert_close(tutti.train(config, ranks=3).weights, alone.weights, 1e-9)


@pytest.mark.parametrize(("name", "sample", "target"), [("unet", (3, 8, 16), (8, 16)), ("vit-small", (28, 28), ())])
def test_a_shipped_image_model_learns_a_batch(tutti, name, sample, target):
    config = yaml.safe_load((ROOT / "configs" / f"{name}.yaml").read_text())
    random = np.random.default_rng(0)
    with h5py.File(tutti.folder / "train.h5", "w") as file:
        file["images"] = random.integers(256, size=(2, *sample), dtype=np.uint8)
        file[config["data"]["target"]["dataset"]] = random.integers(CLASSES, size=(2, *target))
    config["data"] |= {"train": "train.h5", "validation": "train.h5"}
    scores = tutti.train(config | {"train": {"iterations": 5}, "schedule": {"warmup": 5}}).column("score")
    assert scores[-1] < 0.9 * scores[0]


MISFITS = [
    (layer("conv1d", channels=2, kernel=3), "[channels, length]"),
    (layer("max_pool3d", kernel=2), "[channels, depth, height, width]"),
    (layer("conv3d", channels=2, kernel=[3, 3]), "[depth, height, width]"),
    (layer("conv_transpose1d", channels=2, kernel=2), "[channels, length]"),
    (layer("conv_transpose2d", channels=4, kernel=2, groups=4), "groups"),
    (layer("conv_transpose2d", channels=2, kernel=2, stride=2, output_padding=2), "output_padding"),
    (layer("conv_transpose2d", channels=2, kernel=2, padding=3), "less padding"),
    (layer("conv_transpose2d", channels=2, kernel=2, stride=2**31 - 1), "smaller sizes"),
    (layer("upsample", scale=[2, 2, 2]), "[height, width]"),
    (layer("upsample", scale=1.5), "whole number"),
    (layer("upsample", scale=2, mode="trilinear"), "mode linear"),
    (layer("group_norm", groups=4), "6 channels"),
    (layer("concat", branches=[[], [layer("max_pool2d", kernel=2)]]), "[6, 2, 2]"),
    (layer("concat", branches=[[], ["flatten"]]), "[120]"),
    (layer("concat", branches=[[], []], axis=3), "no axis 3"),
    (layer("concat", branches=[["relu"]]), "two lists"),
    (layer("concat", branches=["relu", "tanh"]), "list of layers"),
    ("transpose", "from 0 to 2"),
    (layer("transpose", axes=[0, 1, 1]), "once"),
    (layer("transpose", axes=[1, 2, 3]), "no axis 3"),
    (layer("reshape", shape=[7, -1]), "120 values"),
    (layer("reshape", shape=[121, -1]), "120 values"),
    (layer("reshape", shape=[-1, -1]), "one -1"),
    (layer("reshape", shape=[0, -1]), "at least 1"),
]


@pytest.mark.parametrize(("misfit", "fact"), MISFITS, ids=[fact for _, fact in MISFITS])
def test_a_shape_that_does_not_fit_is_refused(tutti, misfit, fact):
    tutti.write_data(*classified(8, (6, 5, 4)))
    kind = misfit if isinstance(misfit, str) else next(iter(misfit))
    tutti.attempt(job(model=[misfit, *HEAD])).assert_error("job.yaml", kind, fact)

"""Augmentation in one to three dimensions, as `tutti preview` shows it."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from previews import attempt_preview, data_of, preview, write_arrays
from trained import FROZEN, predict


def augmented(tutti, augment, copies=64, **samples):
    """Many draws of one sample."""
    write_arrays(tutti.folder / "a.h5", **{name: np.stack([sample] * copies) for name, sample in samples.items()})
    return preview(tutti, data_of(samples, augment=augment))


def counted(*shape):
    return np.arange(np.prod(shape), dtype="f4").reshape(shape)


def distinct(samples):
    return {np.ascontiguousarray(sample).tobytes() for sample in samples}


def test_a_volume_and_its_labels_take_all_rotations_and_no_mirror_image(tutti):
    volume = counted(1, 3, 3, 3)
    augment = {"axes": [-3, -2, -1], "quarter_turns": "all"}
    got = augmented(tutti, augment, 300, image=volume, label=volume[0].astype("i2"))
    turns = itertools.product(range(4), repeat=3)
    wanted = [np.rot90(np.rot90(np.rot90(volume, a, (1, 2)), b, (2, 3)), c, (1, 3)) for a, b, c in turns]
    assert distinct(got["image"]) == distinct(wanted) and len(distinct(wanted)) == 24
    assert_array_equal(got["label"], got["image"][:, 0])


def test_crops_and_flips_in_depth(tutti):
    volume = counted(2, 4, 2, 3)
    got = augmented(tutti, {"crop": {"size": [2, 2, 3]}, "flip": "depth"}, image=volume)
    wanted = [volume[:, z : z + 2][:, ::step] for z in range(3) for step in (1, -1)]
    assert distinct(got["image"]) == distinct(wanted)


def test_a_crop_of_a_periodic_axis_crosses_the_seam(tutti):
    globe = counted(2, 3, 5)
    got = augmented(tutti, {"roll": -1, "crop": {"size": [3, 4]}}, state=globe, land=globe[0], hour=np.float32(6))
    assert distinct(got["state"]) == distinct(np.roll(globe, shift, -1)[..., :4] for shift in range(5))
    assert_array_equal(got["land"], got["state"][:, 0])
    assert_array_equal(got["hour"], [6] * 64)


def test_the_steps_of_a_sequence_move_with_their_features(tutti):
    steps = counted(6, 3)
    augment = {"axes": 0, "crop": {"size": 4}, "flip": "all", "except": "summary"}
    got = augmented(tutti, augment, x=steps, y=np.arange(6), summary=counted(6))
    assert distinct(got["x"]) == distinct(steps[t : t + 4][::step] for t in range(3) for step in (1, -1))
    assert_array_equal(got["y"], got["x"][..., 0] / 3)
    assert distinct(got["summary"]) == distinct([counted(6)])


def test_noise_is_gaussian_and_spares_the_target(tutti):
    got = augmented(tutti, {"noise": 0.5}, input=np.full(1001, 7, "u1"), target=np.ones(1001, "f4"))
    noise = (got["input"] - 7) / 0.5
    assert_allclose([noise.mean(), noise.std(), (noise**4).mean() / 3], [0, 1, 1], atol=0.03)
    assert max(abs((noise[1:] * noise[:-1]).mean()), abs((noise[:, 1:] * noise[:, :-1]).mean())) < 0.02
    assert (got["target"] == 1).all()


def test_named_fields_share_a_factor_and_a_shift(tutti):
    ramp = counted(2)
    got = augmented(tutti, {"scale": 0.2, "shift": [1, 2], "intensity_fields": ["a", "b"]}, a=ramp, b=ramp, c=ramp)
    shift, factor = got["a"][:, 0], got["a"][:, 1] - got["a"][:, 0]
    assert 1 <= shift.min() < 1.1 < 1.9 < shift.max() <= 2 and 0.8 <= factor.min() < 0.85 < 1.15 < factor.max() <= 1.2
    assert_array_equal(got["b"], got["a"])
    assert distinct(got["c"]) == distinct([ramp])


def test_noise_spares_padding(tutti):
    write_arrays(tutti.folder / "a.h5", input=np.ones((4, 2, 3)))
    data = data_of([], augment={"noise": 1, "shift": 1}) | {"fields": {"input": {"dataset": "input", "pad_to": 5}}}
    got = preview(tutti, data)
    assert (got["input"][:, :2] != 1).all() and not got["input"][:, 2:].any()
    assert_array_equal(got["input_mask"], [[1, 1, 0, 0, 0]] * 4)


def test_the_padding_of_a_crop_is_masked(tutti):
    write_arrays(tutti.folder / "a.h5", input=np.ones((32, 4, 2)))
    data = data_of([], augment={"axes": 0, "crop": {"padding": 2}, "fill": 7})
    got = preview(tutti, data | {"fields": {"input": {"dataset": "input", "pad_to": 5}}})
    assert (got["input"] == 7).any()
    assert_array_equal(got["input_mask"], got["input"][..., 0] == 1)


def test_validation_without_a_model_takes_tiles_only_for_a_second_image(tutti):
    images = counted(3, 1, 6, 6)
    for name, each in (("a.h5", -images), ("b.h5", images)):
        write_arrays(tutti.folder / name, image=each, label=np.arange(3), mask=each[:, 0])
    keys = {"validation": "b.h5", "augment": {"crop": {"size": 4}}}
    got = preview(tutti, data_of(["image", "label"], **keys), "--split", "validation")
    assert_array_equal(got["image"], images[..., 1:5, 1:5])
    assert len(preview(tutti, data_of(["image", "mask"], **keys), "--split", "validation")["mask"]) == 3 * 4


def test_crops_of_volumes_are_put_together_again(tutti):
    volumes = np.random.default_rng(0).normal(size=(3, 1, 5, 4, 7)).astype("f4")
    tutti.write_data(volumes, volumes)
    fields = {"input": {"dataset": "features"}, "target": {"dataset": "labels"}}
    data = {"train": "train.h5", "validation": "train.h5", "batch_size": 2, "augment": {"crop": {"size": [2, 3, 3]}}}
    model = {"model": [{"conv3d": {"channels": 1, "kernel": 1, "bias": False}}], "loss": "mse", "optimizer": FROZEN}
    init = tutti.write_weights({"0.weight": np.full((1,) * 5, 2.0)})
    run = tutti.train({"data": data | fields, "init": init, "train": {"iterations": 1}} | model)
    assert_allclose(run.event("validation")["loss"], (volumes**2).mean(), rtol=1e-5)
    assert_allclose(predict(tutti, run.output), 2 * volumes, rtol=1e-6)


@pytest.mark.parametrize(
    ("augment", "facts"),
    [
        ({"quarter_turns": "all", "except": "y"}, ["quarter_turns", "2 by 6"]),
        ({"roll": -1}, ["data.fields.y", "data.augment.axes"]),
        ({"flip": 0}, ["data.augment.flip", "-2"]),
        ({"axes": [0, 2], "flip": "all"}, ["data.augment.axes"]),
        ({"flip": "depth"}, ["3 axes", "[2, 6]"]),
        ({"noise": 1, "intensity_fields": "z"}, ["'z'"]),
        ({"scale": [2, 1]}, ["data.augment.scale"]),
    ],
)
def test_what_does_not_suit_the_samples_is_refused(tutti, augment, facts):
    write_arrays(tutti.folder / "a.h5", x=counted(4, 2, 6), y=counted(4, 6))
    attempt_preview(tutti, data_of("xy", augment=augment)).assert_error(*facts)


@pytest.mark.parametrize(
    ("shape", "augment", "axes"),
    [
        ((16, 16, 3), {"flip": "horizontal"}, [0, 1]),
        ((3, 16, 16), {"flip": "depth"}, None),
        ((2, 40), {"flip": "all"}, -1),
        ((40, 6), {"crop": {"padding": 2}}, 0),
    ],
)
def test_channels_are_not_moved_by_default(tutti, shape, augment, axes):
    write_arrays(tutti.folder / "a.h5", x=counted(4, *shape))
    attempt_preview(tutti, data_of("x", augment=augment)).assert_error("data.fields.x", "channels", "data.augment.axes")
    if axes is not None:
        assert preview(tutti, data_of("x", augment=augment | {"axes": axes}))["x"].shape == (4, *shape)


@pytest.mark.parametrize("shape", [(40,), (1, 40)])
def test_a_signal_is_not_reversed_without_its_labels(tutti, shape):
    write_arrays(tutti.folder / "a.h5", x=counted(4, 2, 40), y=counted(4, *shape))
    attempt_preview(tutti, data_of("xy", augment={"flip": "horizontal"})).assert_error("data.fields.y", "axes")


def test_only_a_patch_that_spans_an_axis_is_rolled(tutti):
    write_arrays(tutti.folder / "a.h5", x=counted(8, 1, 4, 6))
    data = data_of("x", augment={"roll": -1}, patches={"size": [2, 6]})
    assert set(np.diff(preview(tutti, data)["x"]).flat) == {1, -5}
    attempt_preview(tutti, data | {"patches": {"size": [2, 5]}}).assert_error("data.augment.roll", "data.patches.size")

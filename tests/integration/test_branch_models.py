"""Kinds of branching model. test_golden.py has their gradients."""

import numpy as np
import pytest
import yaml

from jets import ADAM, PLAIN_SGD, ROUNDING, jet_job, jets, job_on, layer, predicted, write_jet_files
from trained import FROZEN, evaluate
from weights import assert_close

data = pytest.fixture(write_jet_files, autouse=True)


def recommender(tutti, sparse=True, **changed_fields):
    random = np.random.default_rng(0)
    fields = {
        "user": random.integers(40, size=23),
        "basket": random.integers(9, size=(23, 4)),
        "context": random.normal(size=(23, 2)),
        "target": random.integers(2, size=23),
    }
    model = [
        layer("embedding", "user", rows=40, width=3, sparse=sparse, name="users"),
        layer("embedding", "basket", rows=9, width=3, sparse=sparse, name="items"),
        layer("mean_over_time", name="contents"),
        layer("multiply", ["users", "contents"], name="match"),
        layer("concat", ["match", "users", "context"]),
        layer("linear", units=1),
    ]
    return job_on(tutti, fields | changed_fields, model, [{"type": "binary_cross_entropy"}])


def test_two_sparse_tables_and_a_dense_input_move_as_dense_tables_do(tutti):
    sparse, dense = (recommender(tutti, each) | {"optimizer": PLAIN_SGD} for each in (True, False))
    assert_close(tutti.train(sparse, ranks=3).weights, tutti.train(dense).weights, ROUNDING)


def test_two_sparse_tables_ignore_the_rank_count_under_adam(tutti):
    config = recommender(tutti) | {"optimizer": ADAM, "sync": {"every": 2}}
    assert_close(tutti.train(config, ranks=2).weights, tutti.train(config).weights, ROUNDING)


def test_ids_are_checked_against_their_own_table(tutti):
    basket = np.zeros((23, 4), int)
    basket[11, 2] = 30
    tutti.attempt(recommender(tutti, basket=basket)).assert_error("train.h5", "basket", "row 11", "30")


def test_more_padding_in_either_branch_changes_nothing(tutti):
    random = np.random.default_rng(0)
    words = random.integers(1, 9, size=(23, 5)) * (random.random((23, 5)) < 0.7)
    series = np.where(random.random((23, 5, 1)) < 0.7, random.normal(size=(23, 5, 2)), -1)
    # The branches take turns, and have one length at first, so that a mask could stray unnoticed.
    model = [
        layer("embedding", "words", rows=9, width=4, padding_id=0, mask=True, name="table"),
        layer("mask_padding", "series", value=-1, name="masked"),
        layer("attention", "table", heads=2, name="mixed"),
        layer("gru", "masked", units=3, name="states"),
        layer("mean_over_time", "mixed", name="text"),
        layer("last_step", "states", name="signal"),
        layer("concat", ["text", "signal"]),
        layer("linear", units=1),
    ]

    def trained(more_words, more_steps):
        fields = {
            "words": np.pad(words, [(0, 0), more_words]),
            "series": np.pad(series, [(0, 0), more_steps, (0, 0)], constant_values=-1),
            "target": jets()["energy"],
        }
        return tutti.train(job_on(tutti, fields, model, [{"type": "mse"}])).weights

    assert_close(trained((0, 3), (1, 0)), trained((0, 0), (0, 0)), ROUNDING)


def test_a_frozen_branch_stays_while_the_other_learns(tutti):
    start, run = tutti.train(jet_job(optimizer=FROZEN)), tutti.train(jet_job(freeze=["cells", "calibration"]))
    moved = {name.split(".")[0] for name, value in run.weights.items() if (value != start.weights[name]).any()}
    assert moved == {"dense", "tagger"}


def unet(tutti, **sections):
    image = np.random.default_rng(0).normal(size=(23, 1, 10, 12))
    model = [
        layer("conv2d", channels=4, kernel=3, padding=1),
        layer("relu", name="fine"),
        layer("max_pool2d", kernel=2),
        layer("conv2d", channels=4, kernel=3, padding=1),
        layer("relu", name="coarse"),
        layer("max_pool2d", kernel=2),
        layer("conv_transpose2d", channels=4, kernel=2, stride=2, name="bottom"),
        layer("add", ["coarse", "bottom"]),
        layer("upsample", scale=2, name="up"),
        layer("concat", ["fine", "up"]),
        layer("conv2d", channels=3, kernel=1, name="head"),
    ]
    losses = [{"type": kind, "output": "head", "target": "mask"} for kind in ("cross_entropy", "dice")]
    data = {"validation": "train.h5", "augment": {"crop": {"size": 8, "padding": 1}, "flip": "horizontal"}}
    fields = {"image": image, "mask": np.digitize(image[:, 0], [-0.5, 0.5])}
    return job_on(tutti, fields, model, losses, data, optimizer=ADAM | {"lr": 0.03}, **sections)


def test_a_unet_learns_from_cross_entropy_and_dice_on_one_output(tutti):
    run = tutti.train(unet(tutti, train={"epochs": 12, "metric": "mean_iou"}))
    first, *_, last = run.events("validation")
    assert list(last["losses"]) == ["head_cross_entropy", "head_dice"]
    assert last["loss"] == pytest.approx(sum(last["losses"].values()))
    assert last["losses"]["head_dice"] < 0.6 * first["losses"]["head_dice"]
    assert last["mean_iou"] > 0.6

    scores = evaluate(tutti, run.output)["losses"]
    assert {name: score["loss"] for name, score in scores.items()} == pytest.approx(last["losses"])
    outputs = predicted(tutti, run.output, "--data", "train.h5", "--probabilities")
    assert {name: values.shape for name, values in outputs.items()} == dict.fromkeys(
        ("head", "predictions"), (23, 3, 10, 12)
    )
    np.testing.assert_allclose(outputs["head"].sum(1), 1)


def test_a_unet_ignores_the_rank_count(tutti):
    one, three = (tutti.train(unet(tutti), ranks=ranks) for ranks in (1, 3))
    assert_close(three.weights, one.weights, ROUNDING)
    assert three.column("loss", "validation") == pytest.approx(one.column("loss", "validation"), rel=ROUNDING)


def scores_of_a_copy(tutti, fields, inputs, augment, **loss):
    """The mean squared errors of a model that only adds up its inputs."""
    model = [layer("add", inputs), layer("conv2d", channels=1, kernel=1, bias=False, name="copy")]
    init = tutti.write_weights({"copy.weight": np.ones((1, 1, 1, 1))})
    config = job_on(tutti, fields, model, [{"type": "mse"} | loss], {"augment": augment}, optimizer=FROZEN, init=init)
    return np.array(tutti.train(config).column("score"))


def test_crops_and_flips_move_inputs_targets_and_weights_together(tutti):
    a, b, noise = np.random.default_rng(0).integers(1, 9, size=(3, 23, 1, 6, 7)).astype("f8")
    # The target is 1 too high where its weight counts, and far off elsewhere.
    trusted = noise > 4
    fields = {"a": a, "b": b, "target": a + b + np.where(trusted, 1, 50), "trusted": trusted.astype("f8")}
    augment = {"crop": {"size": [4, 5], "padding": 1}, "flip": ["horizontal", "vertical"]}
    np.testing.assert_allclose(scores_of_a_copy(tutti, fields, ["a", "b"], augment, sample_weight="trusted"), 1)


def test_cutout_spares_the_target_of_an_autoencoder(tutti):
    fields = {"a": np.ones((23, 1, 4, 4)), "b": np.zeros((23, 1, 4, 4))}
    np.testing.assert_allclose(scores_of_a_copy(tutti, fields, ["a", "b"], {"cutout": 1}, target="a"), 1 / 16)


def test_cutout_blanks_the_inputs_and_not_the_target(tutti):
    ones = np.ones((23, 1, 4, 4))
    scores = scores_of_a_copy(tutti, {"a": ones, "b": ones, "target": 2 * ones}, ["a", "b"], {"cutout": 1})
    # One of the 16 pixels is 2 too low.
    np.testing.assert_allclose(scores, 2**2 / 16)


def test_padding_is_found_whichever_layer_reads_the_field_first(tutti):
    random = np.random.default_rng(0)
    steps = random.normal(size=(23, 5, 2)).astype("f4")
    steps[::2, 3:] = -999.9
    fields = {"steps": steps, "y": random.normal(size=(23, 5, 1))}
    branches = [layer("linear", "steps", units=2, name="a"), layer("mask_padding", "steps", value=-999.9, name="b")]
    head = [layer("add", ["a", "b"]), layer("linear", units=1)]
    first, second = (
        tutti.train(job_on(tutti, fields, order + head, [{"type": "mse", "target": "y"}]))
        for order in (branches, branches[::-1])
    )
    assert_close(first.weights, second.weights, ROUNDING)
    assert evaluate(tutti, first.output, "--data", "train.h5")["targets"] == 23 * 5 - 12 * 2


def beside_an_image(tutti, first_layers):
    random = np.random.default_rng(0)
    fields = {"other": random.normal(size=(23, 5, 3)), "grey": random.normal(size=(23, 8, 8)), "y": jets()["energy"]}
    model = [*first_layers, layer("flatten", "grey", name="b"), layer("concat", ["a", "b"]), layer("linear", units=1)]
    return job_on(tutti, fields, model, [{"type": "mse", "target": "y"}], {"augment": {"crop": {"size": 3}}})


def test_a_crop_leaves_a_sequence_beside_the_image_whole(tutti):
    run = tutti.train(beside_an_image(tutti, [layer("gru", "other", units=2), layer("last_step", name="a")]))
    shapes = yaml.safe_load((run.output / "run.yaml").read_text())["data"]["sample_shapes"]
    assert (shapes["other"], shapes["grey"]) == ([5, 3], [3, 3])


def test_images_of_two_sizes_cannot_be_cropped_together(tutti):
    tutti.attempt(beside_an_image(tutti, [layer("flatten", "other", name="a")])).assert_error("data.fields.grey.shape")

"""Named fields, layers that name their inputs, and several losses. test_golden.py has their gradients."""

import json
import re

import h5py
import numpy as np
import pytest
import yaml

from browser import chromium
from harness import PROGRAM, Tutti, mentions
from jobs import MLP, classified, job
from trained import FROZEN, evaluate, predict, softmax
from weights import assert_close, assert_same_bits

JETS = """\
precision: fp64
data:
  train: train.h5
  batch_size: 7
  fields:
    jet: {dataset: jet}
    image: {dataset: image}
    flavour: {dataset: flavour}
    energy: {dataset: energy}
    importance: {dataset: importance}
model:
  - linear: {units: 6, from: jet, name: dense}
  - conv2d: {channels: 2, kernel: 3, from: image, name: cells}
  - flatten: {name: flat}
  - concat: {from: [dense, flat], axis: 0}
  - tanh: {name: trunk}
  - linear: {units: 3, name: tagger}
  - linear: {units: 1, from: trunk, name: calibration}
losses:
  - {type: cross_entropy, output: tagger, target: flavour, sample_weight: importance}
  - {type: mse, output: calibration, target: energy, weight: 0.5}
optimizer: {type: sgd, lr: 0.05, momentum: 0.9}
train: {epochs: 2}
"""
TAGGING, CALIBRATING = yaml.safe_load(JETS)["losses"]
IN_ORDER = {"shuffle": False}
PLAIN_SGD = {"type": "sgd", "lr": 0.1}
ADAM = {"type": "adam", "lr": 0.01, "eps": 0.001}
ROUNDING = 1e-11


def jets(rows=23, seed=0):
    """In batches of 7, the last has 2 samples, which leaves the third of three ranks with none."""
    random = np.random.default_rng(seed)
    return {
        "jet": random.normal(size=(rows, 5)),
        "image": random.normal(size=(rows, 2, 4, 5)),
        "flavour": random.integers(3, size=rows),
        "energy": random.normal(size=(rows, 1)),
        "importance": random.uniform(0.1, 3, size=rows),
    }


def rows_of(fields, rows):
    return {name: values[rows] for name, values in fields.items()}


def write(tutti, fields, name="train.h5"):
    with h5py.File(tutti.folder / name, "w") as file:
        file.update(fields)


def jet_job(data=None, fields=None, **sections):
    """`data` adds to that section and `fields` to each field; any other section is replaced whole."""
    config = yaml.safe_load(JETS)
    config["data"] |= data or {}
    for name, keys in (fields or {}).items():
        config["data"]["fields"].setdefault(name, {}).update(keys)
    return config | sections


def job_on(tutti, fields, model, losses, data=None, **sections):
    """Writes the arrays, and gives a job that has a field for each."""
    write(tutti, fields)
    named = {"fields": {name: {"dataset": name} for name in fields}}
    return jet_job(named | (data or {}), model=model, losses=losses, **sections)


def layer(kind, source=None, **options):
    return {kind: options if source is None else {"from": source} | options}


def jet_outputs(weights, fields):
    def linear(name, x):
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    windows = np.lib.stride_tricks.sliding_window_view(fields["image"], (3, 3), axis=(2, 3))
    cells = np.einsum("nchwij,kcij->nkhw", windows, weights["cells.weight"]) + weights["cells.bias"][:, None, None]
    trunk = np.tanh(np.concatenate([linear("dense", fields["jet"]), cells.reshape(len(cells), -1)], 1))
    return {"tagger": linear("tagger", trunk), "calibration": linear("calibration", trunk)}


def jet_losses(weights, fields):
    outputs = jet_outputs(weights, fields)
    surprise = -np.log(np.take_along_axis(softmax(outputs["tagger"]), fields["flavour"][:, None], 1)[:, 0])
    return {
        "tagger": np.average(surprise, weights=fields["importance"]),
        "calibration": np.mean((outputs["calibration"] - fields["energy"]) ** 2),
    }


def total(losses):
    return losses["tagger"] + 0.5 * losses["calibration"]


def accuracy(weights, fields):
    return np.mean(jet_outputs(weights, fields)["tagger"].argmax(1) == fields["flavour"])


def mean_of(runs):
    return {name: np.mean([run.weights[name] for run in runs], 0) for name in runs[0].weights}


def part(weights, layer_name):
    return {name: value for name, value in weights.items() if name.startswith(f"{layer_name}.")}


def predicted(tutti, folder, *flags, **launch):
    tutti("predict", folder, "--out", "predicted.h5", "--overwrite", *flags, **launch).assert_done()
    with h5py.File(tutti.folder / "predicted.h5") as file:
        return {name: dataset[()] for name, dataset in file.items()}


@pytest.fixture(autouse=True)
def data(tutti):
    write(tutti, jets())
    write(tutti, jets(17, seed=1), "valid.h5")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """The jets on one rank, with validation."""
    tutti = Tutti(tmp_path_factory.mktemp("jets"))
    write(tutti, jets())
    write(tutti, jets(17, seed=1), "valid.h5")
    return tutti.train(jet_job({"validation": "valid.h5"}))


# Ranks, sync and precision.


@pytest.mark.parametrize(
    ("ranks", "sync"),
    [(2, {}), (3, {}), (3, {"shared_memory": False}), (3, {"shard_optimizer": True, "shared_memory": False})],
)
def test_any_rank_count_gives_the_same_weights_and_losses(tutti, finished, ranks, sync):
    run = tutti.train(jet_job({"validation": "valid.h5"}, sync=sync), ranks=ranks)
    assert run.column("samples", rank=ranks - 1)[3] == (0 if ranks == 3 else 1)
    assert_close(run.weights, finished.weights, ROUNDING)
    assert run.column("averaged_score") == pytest.approx(finished.column("averaged_score"), rel=ROUNDING)
    for got, expected in zip(run.events("validation"), finished.events("validation"), strict=True):
        assert got["losses"] == pytest.approx(expected["losses"], rel=ROUNDING)


@pytest.mark.parametrize("ranks", [2, 3])
def test_gradient_accumulation_ignores_the_rank_count(tutti, ranks):
    config = jet_job(sync={"every": 3}, optimizer=ADAM | {"clip_norm": 0.5})
    assert_close(tutti.train(config, ranks=ranks).weights, tutti.train(config).weights, ROUNDING)


def runs_on(tutti, config, *row_lists):
    """A run on one rank for each list of rows."""
    runs = []
    for rows in row_lists:
        write(tutti, rows_of(jets(), rows), "part.h5")
        runs.append(tutti.train(config, "--set=data.train=part.h5"))
    return runs


def test_gradient_accumulation_takes_the_means_of_each_batch(tutti):
    one_step = jet_job(IN_ORDER, optimizer=PLAIN_SGD, train={"iterations": 1})
    both = tutti.train(one_step | {"train": {"iterations": 2}, "sync": {"every": 2}}, ranks=2)
    assert_close(both.weights, mean_of(runs_on(tutti, one_step, np.r_[0:7], np.r_[7:14])), ROUNDING)


def test_gradient_accumulation_counts_each_sample_of_a_short_batch_once(tutti):
    losses = [{key: value for key, value in TAGGING.items() if key != "sample_weight"}, CALIBRATING]
    accumulated = tutti.train(jet_job(losses=losses, sync={"every": 4}), ranks=2)
    assert_close(accumulated.weights, tutti.train(jet_job({"batch_size": 23}, losses=losses)).weights, ROUNDING)


def test_local_sgd_takes_the_means_of_each_local_batch(tutti):
    alone = jet_job(IN_ORDER | {"batch_size": 4}, train={"iterations": 2})
    local_sgd = {"sync": {"average": "parameters", "every": 2}}
    together = tutti.train(alone | local_sgd, "--set=data.batch_size=8", ranks=2)
    assert_close(together.weights, mean_of(runs_on(tutti, alone, np.r_[0:4, 8:12], np.r_[4:8, 12:16])), ROUNDING)


def test_local_sgd_leaves_out_a_rank_with_an_empty_batch(tutti):
    write(tutti, rows_of(jets(), np.r_[0:2]))
    config = jet_job(IN_ORDER, train={"iterations": 1})
    together = tutti.train(config | {"sync": {"average": "parameters"}}, ranks=3)
    assert_close(together.weights, mean_of(runs_on(tutti, config, [0], [1])), ROUNDING)


@pytest.mark.parametrize(("precision", "tolerance"), [("bf16", 1e-2), ("fp16", 2e-3)])
def test_mixed_precision_stays_close_to_fp32(tutti, precision, tolerance):
    full, mixed = (tutti.train(jet_job(precision=each), ranks=2) for each in ("fp32", precision))
    assert_close(mixed.weights, full.weights, tolerance)
    assert mixed.column("score") != full.column("score")


# Fields.


def test_the_short_form_and_its_long_form_give_the_same_bits(tutti):
    features, labels = classified()
    tutti.write_data(features, labels)
    short = tutti.train(job())
    fields = {"x": {"dataset": "features"}, "y": {"dataset": "labels"}}
    config = job({"input": None, "target": None, "fields": fields}, model=[layer("linear", "x", units=7), *MLP[1:]])
    del config["loss"]
    long = tutti.train(config | {"losses": [{"type": "cross_entropy", "output": 2, "target": "y", "weight": 1}]})
    assert_same_bits(long.weights, short.weights)
    assert long.column("score") == short.column("score")
    assert [event for event in long.events() + short.events() if "losses" in event] == []
    assert predicted(tutti, short.output, "--data", "train.h5").keys() == {"predictions"}
    assert predict(tutti, long.output).tobytes() == predict(tutti, short.output).tobytes()


def test_the_first_layer_takes_the_only_field_that_no_loss_uses(tutti):
    fields = {name: jets()[name] for name in ("flavour", "importance", "jet")}
    runs = [
        tutti.train(job_on(tutti, fields, [layer("linear", source, units=3, name="tagger")], [TAGGING]))
        for source in (None, "jet")
    ]
    assert_same_bits(runs[0].weights, runs[1].weights)


def test_a_field_that_nothing_uses_is_not_read(tutti, finished):
    run = tutti.train(jet_job(fields={"spare": {"dataset": "not_in_the_file"}}))
    assert mentions(run.result.text, "spare")
    assert_same_bits(run.weights, finished.weights)


def test_the_recorded_run_file_gives_the_same_bits(tutti, finished):
    assert_same_bits(tutti.train(finished.run_file | {"output": "again"}).weights, finished.weights)


def test_each_field_may_have_its_own_files(tutti, finished):
    def apart(split, fields):
        for name, values in fields.items():
            write(tutti, {name: values}, f"{split}-{name}.h5")
        return {name: f"{split}-{name}.h5" for name in fields}

    files = {"train": apart("train", jets()), "validation": apart("valid", jets(17, seed=1))}
    for index, images in enumerate(np.split(jets()["image"], [9])):
        write(tutti, {"image": images}, f"images-{index}.h5")
    files["train"]["image"] = "images-*.h5"
    run = tutti.train(jet_job(files))
    assert_same_bits(run.weights, finished.weights)
    assert evaluate(tutti, run.output)["loss"] == pytest.approx(finished.column("loss", "validation")[-1], rel=ROUNDING)

    outputs = predicted(tutti, run.output, "--data", "jet=train-jet.h5", "--data", "image=images-*.h5")
    np.testing.assert_allclose(outputs["tagger"], jet_outputs(run.weights, jets())["tagger"], atol=ROUNDING)


@pytest.mark.parametrize("name", ["image", "energy", "importance"])
def test_fields_of_unequal_length_are_refused(tutti, name):
    write(tutti, jets() | {name: jets(19)[name]})
    tutti.attempt(jet_job()).assert_error(name, "19", "23")


def test_each_field_is_normalised_by_its_own_statistics(tutti):
    raw = jets()
    raw |= {"jet": 3 * raw["jet"] + np.arange(5), "image": 9 * raw["image"] - 4, "energy": 20 * raw["energy"] + 100}
    axes = {"jet": 0, "image": (0, 2, 3), "energy": 0}
    write(tutti, raw)
    run = tutti.train(jet_job(fields={name: {"mean": "auto", "std": "auto"} for name in axes}), ranks=2)
    outputs = predicted(tutti, run.output, "--data", "train.h5")

    scaled = raw | {
        name: (raw[name] - raw[name].mean(over, keepdims=True)) / raw[name].std(over, keepdims=True)
        for name, over in axes.items()
    }
    write(tutti, scaled)
    assert_close(run.weights, tutti.train(jet_job()).weights, 1e-9)
    expected = jet_outputs(run.weights, scaled)
    np.testing.assert_allclose(outputs["tagger"], expected["tagger"], atol=1e-9)
    energies = expected["calibration"] * raw["energy"].std() + raw["energy"].mean()
    np.testing.assert_allclose(outputs["calibration"], energies, rtol=1e-9)


def test_streamed_fields_stay_paired(tutti):
    write(tutti, jets(3000))
    cached = tutti.train(jet_job({"batch_size": 250}, train={"epochs": 1}))
    streamed = tutti.train(cached.run_file | {"output": "streamed"}, "--set=data.memory=256KiB")
    assert_same_bits(streamed.weights, cached.weights)


@pytest.mark.parametrize("dtype", ["f8", "u1"])
def test_one_field_may_be_input_and_target(tutti, dtype):
    values = np.random.default_rng(0).uniform(0, 255, (23, 5)).astype(dtype)
    read = {"dataset": "values", "mean": "auto", "std": "auto"}
    decoder = ["tanh", layer("linear", units=5)]
    model, losses = [layer("linear", "values", units=2), *decoder], [{"type": "mse", "target": "values"}]
    once = tutti.train(job_on(tutti, {"values": values}, model, losses, {"fields": {"values": read}}))
    two_fields = job({"input": read, "target": read, "batch_size": 7}, model=[layer("linear", units=2), *decoder])
    twice = tutti.train(two_fields | {"loss": "mse", "precision": "fp64", "optimizer": jet_job()["optimizer"]})
    assert_close(once.weights, twice.weights, ROUNDING)
    np.testing.assert_allclose(predict(tutti, once.output), predict(tutti, twice.output), rtol=1e-9)


# Kinds of model.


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


# Weights of losses and of samples.


@pytest.mark.parametrize(("rows", "batch_size"), [(23, 7), (127, 64)], ids=["much-padding", "one-row-of-padding"])
def test_each_batch_is_scored_on_its_own_samples(tutti, rows, batch_size):
    write(tutti, jets(rows))
    run = tutti.train(jet_job(IN_ORDER | {"batch_size": batch_size}, optimizer=FROZEN, train={"epochs": 1}))
    for event, start in zip(run.events("iteration"), range(0, rows, batch_size), strict=True):
        losses = jet_losses(run.weights, rows_of(jets(rows), slice(start, start + batch_size)))
        assert event["losses"] == pytest.approx(losses, rel=ROUNDING)
        assert event["score"] == pytest.approx(total(losses), rel=ROUNDING)


def test_the_weight_of_a_lone_loss_scales_its_gradient_and_its_score(tutti):
    tutti.write_data(*classified())
    plain = tutti.train(job({"validation": "train.h5"}, precision="fp64"))
    quartered = {"loss": {"type": "cross_entropy", "weight": 0.25}, "optimizer": {"type": "sgd", "lr": 0.4}}
    weighted = tutti.train(job({"validation": "train.h5"}, precision="fp64", **quartered), ranks=2)
    assert_close(weighted.weights, plain.weights, ROUNDING)
    for field, kind in (("averaged_score", "iteration"), ("loss", "validation")):
        np.testing.assert_allclose(weighted.column(field, kind), np.divide(plain.column(field, kind), 4), rtol=ROUNDING)


def test_a_loss_of_weight_zero_is_logged_and_moves_nothing(tutti):
    start = tutti.train(jet_job(optimizer=FROZEN)).weights
    run = tutti.train(jet_job(losses=[TAGGING, CALIBRATING | {"weight": 0}]))
    assert_same_bits(part(run.weights, "calibration"), part(start, "calibration"))
    for event in run.events("iteration"):
        assert event["score"] == pytest.approx(event["losses"]["tagger"])
        assert event["losses"]["calibration"] > 0


def test_whole_sample_weights_count_as_so_many_copies(tutti):
    fields = jets() | {"importance": np.arange(23) % 4}
    losses = [TAGGING, CALIBRATING | {"sample_weight": "importance"}]
    config = jet_job({"batch_size": 64}, losses=losses)
    write(tutti, fields)
    weighted = tutti.train(config, ranks=2)
    copies = rows_of(fields, np.repeat(np.arange(23), fields["importance"]))
    write(tutti, copies | {"importance": np.ones(len(copies["jet"]))})
    assert_close(weighted.weights, tutti.train(config).weights, ROUNDING)


def test_a_batch_whose_sample_weights_are_all_zero_adds_nothing_to_that_loss(tutti):
    write(tutti, jets() | {"importance": np.zeros(23)})
    unweighted = {key: value for key, value in TAGGING.items() if key != "sample_weight"}
    without = tutti.train(jet_job(losses=[unweighted | {"weight": 0}, CALIBRATING]))
    assert_close(tutti.train(jet_job(), ranks=2).weights, without.weights, ROUNDING)


@pytest.mark.parametrize("value", [-0.5, np.nan, np.inf])
def test_a_bad_sample_weight_is_refused_with_its_row(tutti, value):
    fields = jets()
    fields["importance"][11] = value
    write(tutti, fields)
    tutti.attempt(jet_job()).assert_error("train.h5", "importance", "row 11")


def test_sample_weights_of_another_shape_are_refused(tutti):
    write(tutti, jets() | {"importance": np.ones((23, 2))})
    tutti.attempt(jet_job()).assert_error("sample_weight", "importance")


def test_dice_takes_no_weight_for_each_pixel(tutti):
    fields = {"input": jets()["image"], "target": np.zeros((23, 4, 5), int), "trust": np.ones((23, 4, 5))}
    model, losses = [layer("conv2d", channels=2, kernel=1)], [{"type": "dice", "sample_weight": "trust"}]
    tutti.attempt(job_on(tutti, fields, model, losses)).assert_error("sample_weight", "trust")


def test_up_to_16_losses(tutti):
    def losses(count):
        return [TAGGING, *(CALIBRATING | {"name": f"part{i}", "weight": 0.5 / (count - 1)} for i in range(count - 1))]

    assert_close(tutti.train(jet_job(losses=losses(16))).weights, tutti.train(jet_job()).weights, ROUNDING)
    tutti.attempt(jet_job(losses=losses(17))).assert_error("losses", "16")


# Logs.


def test_validation_gives_each_loss_over_all_its_samples(finished):
    event, losses = finished.events("validation")[-1], jet_losses(finished.weights, jets(17, seed=1))
    assert event["losses"] == pytest.approx(losses, rel=ROUNDING)
    assert event["loss"] == pytest.approx(total(losses), rel=ROUNDING)
    line = [line for line in finished.result.stdout.splitlines() if line.startswith("validation:")][-1]
    for name, loss in losses.items():
        assert float(re.search(rf"{name}\W+([\d.]+)", line)[1]) == pytest.approx(loss, rel=1e-3)


def test_losses_that_name_no_output_go_by_their_types(tutti):
    features, _ = classified()
    tutti.write_data(features, features[:, :3])
    config = job(losses=[{"type": "mse"}, {"type": "mae"}])
    del config["loss"]
    assert tutti.train(config).events("iteration")[0]["losses"].keys() == {"mse", "mae"}


def test_accuracy_is_that_of_the_first_loss_over_classes(tutti):
    valid = jets(17, seed=1) | {"importance": np.ones(17)}
    write(tutti, valid, "valid.h5")
    losses = [CALIBRATING | {"name": "resolution"}, TAGGING]
    run = tutti.train(jet_job({"validation": "valid.h5"}, losses=losses, train={"epochs": 3, "metric": "accuracy"}))
    assert run.events("validation")[-1]["losses"].keys() == {"resolution", "tagger"}
    assert run.column("accuracy", "validation")[-1] == pytest.approx(accuracy(run.weights, valid))
    with h5py.File(run.output / "best-checkpoint.h5") as file:
        assert file.attrs["best_value"] == pytest.approx(max(run.column("accuracy", "validation")))


def test_tensorboard_has_a_curve_for_each_loss(finished):
    reason = "needs TensorBoard: run tests/fetch-python-tools.sh"
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator", reason=reason)
    reader = events.EventAccumulator(str(finished.output / "tensorboard")).Reload()
    for prefix, kind in (("train", "iteration"), ("validation", "validation")):
        logged = finished.column("losses", kind)
        assert [event.value for event in reader.Scalars(f"{prefix}/loss")] == pytest.approx(list(map(total, logged)))
        for name in ("tagger", "calibration"):
            curve = [event.value for event in reader.Scalars(f"{prefix}/loss/{name}")]
            assert curve == pytest.approx([losses[name] for losses in logged])


# Resuming.


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_stopped_run_goes_on_to_the_same_bits(tutti, ranks):
    config = jet_job({"validation": {"fraction": 0.25}}, {"jet": {"mean": "auto"}}, optimizer=ADAM)
    unbroken = tutti.train(config, ranks=ranks)
    assert tutti.attempt(config, "--set=train.time_limit=0.001s", ranks=ranks).status == 75
    resumed = tutti.train(config | {"output": "out"}, ranks=ranks)
    assert resumed.events("start")[-1]["resumed_from"] > 0
    assert_same_bits(resumed.weights, unbroken.weights)
    for kind in ("iteration", "validation"):
        assert resumed.column("losses", kind) == unbroken.column("losses", kind)


def test_a_changed_loss_needs_resume(tutti):
    config, longer = jet_job(output="out"), ("--set=train.epochs=3", "--set=losses.1.weight=2")
    tutti.train(config)
    tutti.attempt(config, *longer).assert_error("losses", "weight", "--resume")
    last = tutti.train(config, *longer, "--resume").events("iteration")[-1]
    assert last["score"] == pytest.approx(last["losses"]["tagger"] + 2 * last["losses"]["calibration"])


@pytest.mark.parametrize("name", ["image", "importance"])
def test_changed_values_in_any_field_are_noticed(tutti, name):
    tutti.train(jet_job(output="out"))
    write(tutti, jets() | {name: jets(seed=2)[name]})
    tutti.attempt(jet_job(), "--set=train.epochs=3").assert_error("train.h5", "--overwrite")


# After training.


@pytest.mark.parametrize("ranks", [1, 3])
def test_predict_writes_each_output_from_the_inputs_alone(tutti, finished, ranks):
    inputs = {name: jets(11, seed=2)[name] for name in ("jet", "image")}
    write(tutti, inputs, "new.h5")
    expected = jet_outputs(finished.weights, inputs)
    outputs = predicted(tutti, finished.output, "--data", "new.h5", ranks=ranks)
    assert_close(outputs, expected | {"predictions": expected["tagger"]}, ROUNDING)


def test_probabilities_leave_a_regression_as_it_is(tutti, finished):
    expected = jet_outputs(finished.weights, jets())
    outputs = predicted(tutti, finished.output, "--data", "train.h5", "--probabilities")
    np.testing.assert_allclose(outputs["tagger"], softmax(expected["tagger"]), atol=ROUNDING)
    np.testing.assert_allclose(outputs["calibration"], expected["calibration"], atol=ROUNDING)


@pytest.mark.parametrize(("files", "fact"), [("new.h5", "image"), ("jet=new.h5", "image"), ("jets=new.h5", "jets")])
def test_predict_names_a_missing_or_unknown_input(tutti, finished, files, fact):
    write(tutti, {"jet": jets()["jet"]}, "new.h5")
    tutti("predict", finished.output, "--data", files, "--out", "predicted.h5").assert_error(fact)


@pytest.mark.parametrize("second", ["sign", "classes"])
def test_each_output_over_classes_has_its_own_names(tutti, second):
    names = {"tagger": [b"bottom", b"charm", b"light"], second: [b"minus", b"plus"]}
    fields = {
        "jet": jets()["jet"],
        "flavour": np.array(names["tagger"])[jets()["flavour"]],
        "charge": np.array(names[second])[np.arange(23) % 2],
    }
    model = [layer("linear", "jet", units=3, name="tagger"), layer("linear", "jet", units=2, name=second)]
    losses = [
        {"type": "cross_entropy", "output": "tagger", "target": "flavour"},
        {"type": "cross_entropy", "target": "charge"},
    ]
    outputs = predicted(tutti, tutti.train(job_on(tutti, fields, model, losses)).output, "--data", "train.h5")
    assert {name: outputs[f"{name}_classes"].tolist() for name in names} == names
    assert outputs[second].shape == (23, 2)
    if second != "classes":
        assert outputs["classes"].tolist() == names["tagger"]


@pytest.mark.parametrize("ranks", [1, 2])
def test_evaluate_scores_each_loss(tutti, finished, ranks):
    scores = evaluate(tutti, finished.output, "--data", "train.h5", ranks=ranks)
    losses = jet_losses(finished.weights, jets())
    assert scores["loss"] == pytest.approx(total(losses), rel=ROUNDING)
    assert {name: each["loss"] for name, each in scores["losses"].items()} == pytest.approx(losses, rel=ROUNDING)
    assert scores["losses"]["calibration"]["mse"] == pytest.approx(losses["calibration"], rel=ROUNDING)
    assert len(scores["losses"]["tagger"]["confusion_matrix"]) == 3


def test_evaluate_prints_a_section_for_each_loss(tutti, finished):
    text = tutti("evaluate", finished.output).assert_done().stdout.lower()
    places = [text.index(word) for word in ("loss", "tagger", "accuracy", "calibration", "mae")]
    assert places == sorted(places)


def test_an_exported_model_has_named_inputs_and_outputs(tutti):
    if not [path for folder in (".", "../lib/tutti") for path in (PROGRAM.parent / folder).glob("libtutti_onnx.so")]:
        pytest.skip("built without ONNX")
    onnxruntime = pytest.importorskip("onnxruntime", reason="run tests/fetch-python-tools.sh")
    model = jet_job()["model"]
    model[1:1] = ["sigmoid", layer("multiply", ["dense", 1]), layer("add", [2, "dense"], name="sum")]
    model[-4] = layer("concat", ["sum", "flat", "jet"])
    scales = {"image": {"mean": [1, -2], "std": 3}, "energy": {"mean": 5, "std": 2}}
    run = tutti.train(jet_job(fields=scales, model=model))
    expected = predicted(tutti, run.output, "--data", "train.h5")
    tutti("export", run.output, "--onnx", "model.onnx").assert_done()

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(tutti.folder / "model.onnx", options, providers=["CPUExecutionProvider"])
    shapes = {each.name: each.shape for each in session.get_inputs()}
    assert shapes == {"jet": ["batch", 5], "image": ["batch", 2, 4, 5]}
    names = [each.name for each in session.get_outputs()]
    outputs = session.run(names, {name: jets()[name].astype("f4") for name in ("jet", "image")})
    del expected["predictions"]
    assert_close(dict(zip(names, outputs, strict=True)), expected, 1e-5)


def test_the_report_has_the_curves_of_each_loss(tutti, finished):
    tutti("report", finished.output, "--out", "report.html").assert_done()
    page = (tutti.folder / "report.html").read_text()
    content = json.loads(re.search(r'<script id="data"[^>]*>(.*?)</script>', page)[1])
    assert content["notes"] == []
    with chromium() as browser:
        learning = browser.open(tutti.folder / "report.html").text("#learning")
    assert "tagger" in learning
    assert "calibration" in learning


def test_the_doctor_finds_no_fault(tutti):
    tutti.write_job(jet_job({"validation": "valid.h5"}, precision="fp32"))
    result = tutti("doctor", "job.yaml", "--json", "--seconds", "0.05").assert_done()
    # Whether cores are idle or too few depends on the machine.
    assert {finding["check"] for finding in json.loads(result.stdout)["findings"]} <= {"threads", "sharing"}


def test_the_summary_shows_where_inputs_come_from(tutti):
    tutti.write("job.yaml", JETS)
    lines = tutti("summary", "job.yaml").assert_done().stdout.splitlines()
    for words in (("dense", "jet"), ("cells", "image"), ("concat", "dense", "flat"), ("calibration", "trunk")):
        assert any(all(mentions(line, word) for word in words) for line in lines), (words, lines)


def test_the_summary_prints_the_graph_of_a_training_step(tutti):
    tutti.write("job.yaml", JETS)
    plain, graph = (tutti("summary", "job.yaml", *flags).assert_done().stdout for flags in ([], ["--graph"]))
    added = "\n".join(line for line in graph.splitlines() if line not in plain.splitlines())
    assert [word for word in ("concat", "cross_entropy", "gradient", "update") if word not in added] == [], added


# Text to replace, its replacement, and what the message must name besides the replacement's last line.
MISTAKES = {
    "from-nothing": ("from: jet,", "from: jett,", "jett"),
    "from-a-later-layer": ("from: image,", "from: trunk,", "trunk"),
    "from-itself": ("from: image,", "from: cells,", "cells"),
    "from-a-later-number": ("from: image,", "from: 4,", "4"),
    "from-inside-no-container": ("from: trunk,", "from: dense.0,", "dense.0"),
    "one-of-a-list-names-nothing": ("[dense, flat]", "[dense, flatt]", "flatt"),
    "a-list-for-a-layer-of-one-input": ("from: trunk,", "from: [trunk, dense],", "from"),
    "a-name-of-a-field-and-a-layer": (
        "name: flat}\n  - concat: {from: [dense, flat]",
        "name: jet}\n  - concat: {from: [dense, jet]",
        "jet",
    ),
    "concat-of-other-ranks": ("[dense, flat]", "[dense, flat, cells]", "concat"),
    "concat-along-no-axis": ("axis: 0", "axis: 1", "axis"),
    "add-of-other-shapes": ("concat: {from: [dense, flat], axis: 0}", "add: {from: [dense, flat]}", "6 12"),
    "multiply-of-other-shapes": ("concat: {from: [dense, flat], axis: 0}", "multiply: {from: [dense, flat]}", "6 12"),
    "add-without-from": ("tanh: {name: trunk}", "add: {name: trunk}", "from"),
    "unknown-output": ("output: tagger", "output: taggr", "taggr"),
    "unknown-target": ("target: energy", "target: enrgy", "enrgy"),
    "no-default-target": ("target: energy, ", "", "target"),
    "unknown-sample-weight": ("sample_weight: importance", "sample_weight: imprtance", "imprtance"),
    "an-option-of-another-loss": ("weight: 0.5", "delta: 0.5", "delta"),
    "a-negative-weight": ("weight: 0.5", "weight: -0.5", "weight"),
    "two-losses-with-one-name": ("weight: 0.5", "name: tagger", "tagger"),
    "a-layer-that-feeds-no-loss": ("name: tagger}", "name: tagger}\n  - relu: {name: idle}", "idle"),
    "two-layers-with-one-name": ("tanh: {name: trunk}", "linear: {units: 4, name: dense}", "dense"),
    "two-parameters-with-one-name": (
        "  - tanh: {name: trunk}",
        "  - linear: {units: 4, name: trunk.0}\n  - sequential: {name: trunk, layers: [linear: {units: 4}]}",
        "trunk.0",
    ),
    "no-field-for-the-first-layer": ("from: jet, ", "", "from"),
    "input-beside-fields": ("{dataset: importance}", "{dataset: importance}\n  input: {dataset: jet}", "input fields"),
    "files-for-an-unknown-field": ("train: train.h5", "train: {jett: train.h5}", "jett"),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_refused_with_its_line_before_training(tutti, name):
    old, new, facts = MISTAKES[name]
    assert JETS.count(old) == 1
    line = (JETS[: JETS.index(old)] + new).count("\n") + 1
    tutti.write("job.yaml", JETS.replace(old, new))
    tutti("train", "job.yaml").assert_error(f"job.yaml:{line}", *facts.split())
    assert not (tutti.folder / "runs").exists()


def test_a_target_of_another_shape_is_refused_with_both_shapes(tutti):
    config = jet_job(losses=[TAGGING, CALIBRATING | {"target": "jet"}])
    tutti.attempt(config).assert_error("calibration", "[1]", "jet", "[5]")


def test_loss_and_losses_cannot_be_mixed(tutti):
    tutti.attempt(jet_job(loss="mse")).assert_error("job.yaml", "loss", "losses")


def test_all_ranks_end_on_a_mistake_with_one_message(tutti):
    tutti.write("job.yaml", JETS.replace("from: image,", "from: trunk,"))
    tutti("train", "job.yaml", ranks=2).assert_error("job.yaml:13", "trunk")


@pytest.mark.parametrize("channels", [1, 3])
def test_dice_is_of_whole_samples_that_tiles_cover(tutti, channels):
    random = np.random.default_rng(0)
    mask = np.zeros((23, 9, 11), int)
    mask[:, :3, :4] = random.integers(max(channels, 2), size=(23, 3, 4))
    fields = {"image": random.normal(size=(23, 1, 9, 11)), "mask": mask, "trust": random.uniform(1, 3, size=23)}
    write(tutti, rows_of(fields, slice(9)), "valid.h5")
    loss = {"type": "dice", "target": "mask", "sample_weight": "trust"}
    data = {"validation": "valid.h5", "augment": {"crop": {"size": 4}}}
    run = tutti.train(job_on(tutti, fields, [layer("conv2d", channels=channels, kernel=1)], [loss], data), ranks=2)

    p = predicted(tutti, run.output, "--data", "valid.h5", "--probabilities")["predictions"]
    t = mask[:9, None] == (np.arange(channels)[:, None, None] if channels > 1 else 1)
    each = 1 - (2 * (p * t).sum((2, 3)) + 1e-5) / ((p + t).sum((2, 3)) + 1e-5)
    expected = np.average(each.mean(1), weights=fields["trust"][:9])
    assert run.column("loss", "validation")[-1] == pytest.approx(expected)
    assert evaluate(tutti, run.output)["loss"] == pytest.approx(expected)


def test_a_field_that_is_normalised_as_an_input_weighs_as_it_is_stored(tutti):
    model = [layer("concat", ["jet", "importance"]), layer("linear", units=1)]
    loss = {"type": "mse", "target": "energy", "sample_weight": "importance"}
    config = jet_job(
        {"validation": "valid.h5"}, {"importance": {"mean": "auto", "std": "auto"}}, model=model, losses=[loss]
    )
    run = tutti.train(config)
    valid = jets(17, seed=1)
    errors = predicted(tutti, run.output, "--data", "valid.h5")["predictions"] - valid["energy"]
    expected = np.average(errors[:, 0] ** 2, weights=valid["importance"])
    assert run.column("loss", "validation")[-1] == pytest.approx(expected)
    assert evaluate(tutti, run.output)["loss"] == pytest.approx(expected)


def test_sample_weights_cannot_be_normalised(tutti):
    tutti.attempt(jet_job(fields={"importance": {"std": 2}})).assert_error("data.fields.importance", "weights")


def test_the_size_of_sample_weights_does_not_matter_in_fp16(tutti):
    def trained(factor):
        write(tutti, jets() | {"importance": factor * jets()["importance"]})
        model = [layer("linear", "jet", units=3, name="tagger")]
        return tutti.train(jet_job(model=model, losses=[TAGGING], precision="fp16")).weights

    assert_same_bits(trained(2.0**-40), trained(1))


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


def test_two_outputs_may_be_one_tensor_in_bf16(tutti):
    model = [layer("linear", "jet", units=3, name="a"), layer("dropout", rate=0.1, name="b")]
    losses = [{"type": "cross_entropy", "output": name, "target": "flavour"} for name in "ab"]
    run = tutti.train(jet_job({"validation": "valid.h5"}, model=model, losses=losses, precision="bf16"))
    scores = run.events("validation")[-1]["losses"]
    assert scores["a"] == pytest.approx(scores["b"])


def test_a_field_named_input_is_not_read_unless_a_layer_takes_it(tutti):
    model = [layer("sequential", layers=[layer("linear", "jet", units=1)])]
    run = tutti.train(
        jet_job(fields={"input": {"dataset": "absent"}}, model=model, losses=[{"type": "mse", "target": "energy"}])
    )
    assert predicted(tutti, run.output, "--data", "valid.h5")["predictions"].shape == (17, 1)


def test_a_short_last_batch_computes_no_padding(tutti):
    """With a profile, the work that was done shows: 23 samples an epoch, and not 4 batches of 7."""
    model = [layer("linear", "jet", units=1, bias=False, name="only")]
    config = jet_job(model=model, losses=[{"type": "mse", "target": "energy"}], train={"iterations": 7})
    run = tutti.train(config, "--profile")
    profile = json.loads((run.output / "profile/ops.json").read_text())
    (forward,) = (op for op in profile["ops"] if op["op"] == "linear")
    assert forward["calls"] == 4
    assert 1e6 * forward["gflops"] * forward["total_ms"] == pytest.approx(2 * 5 * 23)

"""Several losses: their weights, those of samples, and their logs."""

import re

import h5py
import numpy as np
import pytest

from jets import (
    CALIBRATING,
    IN_ORDER,
    ROUNDING,
    TAGGING,
    accuracy,
    jet_job,
    jet_losses,
    jets,
    job_on,
    layer,
    predicted,
    rows_of,
    total,
    train_jets,
    write,
    write_jet_files,
)
from jobs import classified, job
from trained import FROZEN, evaluate
from weights import assert_close, assert_same_bits

data = pytest.fixture(write_jet_files, autouse=True)
finished = pytest.fixture(train_jets, scope="module")


def part(weights, layer_name):
    return {name: value for name, value in weights.items() if name.startswith(f"{layer_name}.")}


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


def test_two_outputs_may_be_one_tensor_in_16_bits(tutti):
    model = [layer("linear", "jet", units=3, name="a"), layer("dropout", rate=0.1, name="b")]
    losses = [{"type": "cross_entropy", "output": name, "target": "flavour"} for name in "ab"]
    run = tutti.train(jet_job({"validation": "valid.h5"}, model=model, losses=losses, precision="fp16"))
    scores = run.events("validation")[-1]["losses"]
    assert scores["a"] == pytest.approx(scores["b"])

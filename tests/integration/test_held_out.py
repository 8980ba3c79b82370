"""Validation scores samples that were not trained on, the same under every seed, and all of each."""

import os

import h5py
import numpy as np
import pytest

from jobs import CLASSES, classified, job
from trained import FROZEN, evaluate, predict, softmax


def write_virtual(tutti, name, rows):
    with h5py.File(tutti.folder / "all.h5") as source, h5py.File(tutti.folder / name, "w") as file:
        for key, dataset in source.items():
            layout = h5py.VirtualLayout(dataset[rows].shape, dataset.dtype)
            layout[:] = h5py.VirtualSource("all.h5", key, dataset.shape)[rows]
            file.create_virtual_dataset(key, layout)


@pytest.mark.parametrize("alias", ["path", "symbolic link", "hard link", "external link", "virtual", "list"])
def test_a_file_in_training_and_validation_is_refused_under_any_name(tutti, alias):
    tutti.write_data(*classified(), name="all.h5", chunks=True)
    name = {"path": "./all.h5", "list": "files.txt"}.get(alias, "other.h5")
    if alias == "symbolic link":
        os.symlink("all.h5", tutti.folder / name)
    elif alias == "hard link":
        os.link(tutti.folder / "all.h5", tutti.folder / name)
    elif alias == "external link":
        with h5py.File(tutti.folder / name, "w") as file:
            for key in ("features", "labels"):
                file[key] = h5py.ExternalLink("all.h5", key)
    elif alias == "virtual":
        write_virtual(tutti, name, slice(15, 20))
    elif alias == "list":
        tutti.write(name, "all.h5\n")
    result = tutti.attempt(job({"train": "a*.h5", "validation": name}), ranks=2 if alias == "hard link" else 1)
    result.assert_error("data.validation", "data.train", "all.h5")
    assert not (tutti.folder / "out" / "run.yaml").exists()


def test_different_rows_of_one_file_may_be_trained_on_and_scored(tutti):
    tutti.write_data(*classified(), name="all.h5")
    write_virtual(tutti, "train.h5", slice(0, 15))
    write_virtual(tutti, "test.h5", slice(15, 20))
    assert tutti.train(job({"validation": "test.h5"})).column("samples", "validation") == [5, 5]


def test_a_fraction_of_files_that_are_listed_twice_is_refused(tutti):
    tutti.write_data(*classified())
    tutti.train(job({"train": ["train.h5", "*.h5"]}))
    tutti.attempt(job({"train": ["train.h5", "*.h5"], "validation": {"fraction": 0.2}})).assert_error("twice")


def bits_job(tutti, data=None, **sections):
    """Each row is one bit of the sum of the validation losses."""
    tutti.write_data(np.ones((20, 1)), 2.0 ** np.arange(20))
    sections |= {"model": [{"linear": {"units": 1}}], "loss": "mae", "optimizer": FROZEN, "precision": "fp64"}
    sections["init"] = tutti.write_weights({"0.weight": np.zeros((1, 1)), "0.bias": np.zeros(1)})
    return job({"validation": {"fraction": 0.25}} | (data or {}), **sections)


def test_a_fraction_follows_its_own_seed_and_not_the_run_s(tutti):
    runs = [tutti.train(bits_job(tutti, seed=seed)) for seed in (0, 7)]
    runs.append(tutti.train(bits_job(tutti, {"split_seed": 7})))
    first, reseeded, resplit = (run.column("loss", "validation")[-1] for run in runs)
    assert first == reseeded != resplit
    assert [evaluate(tutti, run.output)["loss"] for run in runs] == pytest.approx([first, first, resplit], rel=1e-12)


def test_a_longer_run_keeps_its_fraction(tutti):
    tutti.train(bits_job(tutti, {"split_seed": 7}, output="out"))
    run = tutti.train(bits_job(tutti, output="out", train={"epochs": 3}))
    assert len(set(run.column("loss", "validation"))) == 1
    assert run.run_file["data"]["split_seed"] == 7


def test_a_stored_run_file_without_split_seed_drew_its_fraction_with_its_seed(tutti):
    wanted = tutti.train(bits_job(tutti, {"split_seed": 7})).column("loss", "validation")
    stored = bits_job(tutti, {"split_rows": 20}, seed=7)
    assert tutti.train(stored).column("loss", "validation") == wanted
    assert tutti.train(stored, "--set", "seed=8").column("loss", "validation") == wanted


def per_pixel(channels):
    return {"conv2d": {"channels": channels, "kernel": 1}}


def map_of(run, x):
    return np.einsum("nchw,kc->nkhw", x, run.weights["0.weight"][..., 0, 0]) + run.weights["0.bias"][:, None, None]


@pytest.mark.parametrize(
    ("size", "crop", "ranks", "memory"),
    [((12, 10), [8, 8], 1, "1GiB"), ((13, 7), [4, 7], 2, "16KiB"), ((9, 11), [2, 5], 3, "1GiB")],
)
def test_every_pixel_counts_once_after_training_on_crops(tutti, size, crop, ranks, memory):
    random = np.random.default_rng(0)
    x, y = random.integers(4, size=(23, 2, *size)).astype("u1"), random.integers(CLASSES, size=(23, *size))
    tutti.write_data(x, y)
    data = {"validation": "train.h5", "augment": {"crop": {"size": crop}}, "memory": memory}
    run = tutti.train(job(data, model=[per_pixel(CLASSES)], precision="fp64"), ranks=ranks)
    logits = map_of(run, x)
    loss = -np.log(np.take_along_axis(softmax(logits, 1), y[:, None], 1)).mean()
    chosen = logits.argmax(1)
    iou = np.mean([((chosen == c) & (y == c)).sum() / ((chosen == c) | (y == c)).sum() for c in range(CLASSES)])
    validation = run.events("validation")[-1]
    assert (validation["samples"], validation["loss"], validation["mean_iou"]) == pytest.approx((23, loss, iou))
    scores = evaluate(tutti, run.output, "--set", "data.batch_size=6", ranks=ranks)
    assert (scores["samples"], scores["targets"], scores["loss"]) == pytest.approx((23, y.size, loss))
    assert predict(tutti, run.output, "--set", "data.batch_size=6", ranks=ranks) == pytest.approx(logits)
    assert predict(tutti, run.output, "--probabilities") == pytest.approx(softmax(logits, 1))


def test_tiles_of_values_are_in_the_target_s_units(tutti):
    x, y = np.random.default_rng(0).normal(size=(2, 5, 2, 7, 9))
    tutti.write_data(x, y)
    mean, std = np.array([1, -2])[:, None, None], np.array([3, 4])[:, None, None]
    target = {"dataset": "labels", "mean": [1, -2], "std": [3, 4]}
    data = {"validation": "train.h5", "augment": {"crop": {"size": 4}}, "target": target}
    run = tutti.train(job(data, model=[per_pixel(2), "flatten"], loss="mse", precision="fp64"))
    wanted = map_of(run, x) * std + mean
    assert predict(tutti, run.output) == pytest.approx(wanted)
    loss = np.mean(((wanted - y) / std) ** 2)
    assert (run.column("loss", "validation")[-1], evaluate(tutti, run.output)["loss"]) == pytest.approx((loss, loss))


def test_tiles_of_a_sequence_of_pixels_have_their_classes_last(tutti):
    random = np.random.default_rng(0)
    x = random.normal(size=(5, 2, 7, 9))
    tutti.write_data(x, random.integers(CLASSES, size=(5, 7, 9)))
    model = [per_pixel(CLASSES), {"reshape": {"shape": [CLASSES, -1]}}, "transpose"]
    run = tutti.train(job({"augment": {"crop": {"size": 4}}}, model=model, precision="fp64"))
    assert predict(tutti, run.output) == pytest.approx(map_of(run, x).transpose(0, 2, 3, 1))

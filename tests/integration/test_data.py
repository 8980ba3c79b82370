"""However the same values are stored, they train the same model."""

import fcntl

import h5py
import numpy as np
import pytest

from jobs import CLASSES, FEATURES, IMAGE, MLP, classified, job
from weights import assert_close, assert_same_bits

ROWS = 20
INTEGERS = ["i1", "u1", "<i2", ">i2", "<u2", ">u2", "<i4", ">i4", "<u4", "<i8", ">u8"]
ON_IMAGES = [{"conv2d": {"channels": 4, "kernel": 3}}, "flatten", {"linear": {"units": CLASSES}}]


def source(**options):
    return {"input": {"dataset": "features", **options}}


def trained(tutti, x, y, config=None, **storage):
    tutti.write_data(x, y, **storage)
    return tutti.train(config or job()).weights


def write_virtual(tutti, x, y, folder="."):
    layout = h5py.VirtualLayout(x.shape, x.dtype)
    for name, rows in (("early.h5", slice(0, 7)), ("late.h5", slice(7, ROWS))):
        tutti.write_data(x[rows], y[rows], f"{folder}/{name}")
        layout[rows] = h5py.VirtualSource(name, "features", x[rows].shape)
    with h5py.File(tutti.folder / folder / "train.h5", "w") as file:
        file.create_virtual_dataset("features", layout)
        file["labels"] = y


@pytest.mark.parametrize("dtype", [*INTEGERS, "<f2", ">f2", "<f4", ">f4", ">f8", "bool"])
def test_input_types(tutti, dtype):
    x, y = classified()
    scale = 1.0
    if dtype in INTEGERS:
        # The whole range, so that a lost sign or high byte shows.
        limits = np.iinfo(np.dtype(dtype))
        scale = float(limits.max)
        x = np.random.default_rng(0).uniform(float(limits.min), scale, x.shape)
    x = x > 0 if dtype == "bool" else x.astype(dtype)
    config = job(source(std=scale))
    assert_close(trained(tutti, x, y, config), trained(tutti, x.astype("f8"), y, config), 1e-5)


@pytest.mark.parametrize(
    ("dtype", "shape"), [("u1", (ROWS,)), (">i2", (ROWS, 1)), ("f4", (ROWS, 1, 1, 1)), ("bool", (ROWS,))], ids=str
)
def test_label_types_and_shapes(tutti, dtype, shape):
    x, y = classified()
    y = y.astype(dtype)
    assert_same_bits(trained(tutti, x, y.reshape(shape)), trained(tutti, x, y.astype("i8")))


@pytest.mark.parametrize(
    "storage",
    [
        {"chunks": (3, 2)},
        {"chunks": (7, FEATURES), "compression": "gzip"},
        {"chunks": (64, 3), "maxshape": (None, FEATURES), "compression": "gzip", "shuffle": True, "fletcher32": True},
    ],
    ids=["ragged", "gzip", "filtered"],
)
def test_chunks(tutti, storage):
    assert_same_bits(trained(tutti, *classified(), **storage), trained(tutti, *classified()))


def test_a_nested_dataset_after_a_user_block(tutti):
    x, y = classified()
    clean = trained(tutti, x, y)
    with h5py.File(tutti.folder / "train.h5", "w", userblock_size=512, libver="latest") as file:
        file["deep/er/features"], file["labels"] = x, y
    assert_same_bits(tutti.train(job(source(dataset="/deep/er/features"))).weights, clean)


@pytest.mark.parametrize("attribute", [np.float64, lambda value: np.array([value], "f4")], ids=["scalar", "array"])
def test_packed_netcdf_values(tutti, attribute):
    x, y = classified()
    packed = (x * 1024).astype("i2")
    config = job(source(mean=3, std=2))
    clean = trained(tutti, packed / 512 + 3.5, y, config)
    tutti.write_data(packed, y)
    with h5py.File(tutti.folder / "train.h5", "r+") as file:
        file["features"].attrs.update(scale_factor=attribute(1 / 512), add_offset=attribute(3.5))
        file["features"].attrs["_FillValue"] = np.int16(-32767)
    assert_close(tutti.train(config).weights, clean, 1e-5)


@pytest.mark.parametrize("folder", [".", "elsewhere"])
def test_a_virtual_dataset(tutti, folder):
    clean = trained(tutti, *classified())
    (tutti.folder / folder).mkdir(exist_ok=True)
    write_virtual(tutti, *classified(), folder)
    assert_same_bits(tutti.train(job({"train": f"{folder}/train.h5"})).weights, clean)


def test_a_virtual_dataset_with_a_missing_source_file(tutti):
    write_virtual(tutti, *classified())
    (tutti.folder / "late.h5").unlink()
    tutti.attempt(job()).assert_error("features", "late.h5")


def test_a_virtual_dataset_with_a_missing_source_dataset(tutti):
    write_virtual(tutti, *classified())
    with h5py.File(tutti.folder / "late.h5", "r+") as file:
        del file["features"]
    tutti.attempt(job()).assert_error("features", "late.h5")


def test_a_file_that_another_process_has_locked(tutti):
    clean = trained(tutti, *classified())
    with (tutti.folder / "train.h5").open("r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        assert_same_bits(tutti.train(job()).weights, clean)


@pytest.mark.parametrize(("mean", "std"), [(2, 3), ([1, -2, 3], [0.5, 2, 4]), ([1, -2, 3], 2)], ids=str)
def test_input_normalisation_follows_the_reshape(tutti, mean, std):
    x, y = classified(ROWS, IMAGE)
    raw = x * np.reshape(std, (-1, 1, 1)) + np.reshape(mean, (-1, 1, 1))
    config = job(source(shape=IMAGE, mean=mean, std=std), model=ON_IMAGES)
    assert_close(trained(tutti, raw.reshape(ROWS, -1), y, config), trained(tutti, x, y, job(model=ON_IMAGES)), 1e-5)


@pytest.mark.parametrize(("mean", "std"), [(100, 20), ([1, -20, 300], [0.5, 2, 40])], ids=str)
def test_target_normalisation(tutti, mean, std):
    x, y = classified()[0], classified(ROWS, (CLASSES,), seed=1)[0]
    plain = job(loss="mse", precision="fp64")
    scaled = job({"target": {"dataset": "labels", "mean": mean, "std": std}}, loss="mse", precision="fp64")
    assert_close(trained(tutti, x, y * std + mean, scaled), trained(tutti, x, y, plain), 1e-10)


def test_scalar_targets_fit_one_output(tutti):
    x, y = classified()
    config = job(model=[*MLP, {"linear": {"units": 1}}], loss="mse")
    assert_same_bits(trained(tutti, x, y, config), trained(tutti, x, y[:, None], config))

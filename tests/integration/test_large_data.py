"""A contiguous dataset over 1 GiB is read row by row. The file is sparse, so it costs no disk space."""

import h5py
import numpy as np
import pytest

from jobs import CLASSES, classified, job
from weights import assert_same_bits

SHAPE = (70_000, 4096)
WRITTEN = 240
CONFIG = job({"shuffle": False, "prefetch": 2}, optimizer={"type": "sgd", "lr": 0.001}, train={"iterations": 30})


@pytest.fixture
def path(tutti):
    path = tutti.folder / "train.h5"
    x, y = classified(WRITTEN, SHAPE[1:])
    tutti.write_data(x.astype("f4"), y, "small.h5")
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    properties.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
    with h5py.File(path, "w") as file:
        file["labels"] = np.resize(y, SHAPE[0])
        h5py.h5d.create(file.id, b"features", h5py.h5t.IEEE_F32LE, h5py.h5s.create_simple(SHAPE), dcpl=properties)
        file["features"][:WRITTEN] = x
    assert path.stat().st_size > 2**30
    yield path
    path.unlink()


def spoil(path, dataset, index, value):
    with h5py.File(path, "r+") as file:
        file[dataset][index] = value


def test_only_the_rows_in_use_are_read(tutti, path):
    spoil(path, "features", (SHAPE[0] - 1, 0), np.nan)
    large, small = tutti.train(CONFIG), tutti.train(CONFIG, "--set", "data.train=small.h5")
    assert_same_bits(large.weights, small.weights)
    assert large.event("end")["peak_memory_bytes"] < small.event("end")["peak_memory_bytes"] + 2**27


@pytest.mark.parametrize(
    ("ranks", "row", "sync"),
    [
        (1, 205, {"every": 1}),
        # Of a batch of eight, row 201 falls to rank 0 and row 205 to rank 1.
        (2, 205, {"shared_memory": True}),
        (2, 201, {"shared_memory": False}),
        (2, 205, {"average": "parameters", "every": 4}),
    ],
    ids=str,
)
def test_a_bad_value_met_by_one_rank_ends_all(tutti, path, ranks, row, sync):
    spoil(path, "features", (row, 17), np.nan)
    tutti.attempt(CONFIG | {"sync": sync}, ranks=ranks).assert_error("train.h5", "features", f"row {row}")
    assert not (tutti.folder / "out" / "model.safetensors").exists()


def test_bad_values_met_by_both_ranks_give_one_message(tutti, path):
    spoil(path, "features", slice(200, 208), np.inf)
    tutti.attempt(CONFIG, ranks=2).assert_error("train.h5", "features", "row")


def test_a_bad_label_beside_a_large_dataset(tutti, path):
    spoil(path, "labels", 205, CLASSES)
    tutti.attempt(CONFIG).assert_error("labels", "row 205")

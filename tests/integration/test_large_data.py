"""Data beyond the memory budget is streamed. The large file is sparse, so it costs no disk space."""

import os

import h5py
import numpy as np
import pytest

from harness import Run
from jobs import CLASSES, classified, job
from weights import assert_close, assert_same_bits

SHAPE = (70_000, 4096)
WRITTEN = 240
BUDGET = 64 * 2**20
DATA = {"shuffle": False, "prefetch": 2, "memory": f"{BUDGET}B"}
CONFIG = job(DATA, optimizer={"type": "sgd", "lr": 0.001}, train={"iterations": 30})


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


def peak(run):
    return run.event("end")["peak_memory_bytes"]


def spoil(path, dataset, index, value):
    with h5py.File(path, "r+") as file:
        file[dataset][index] = value


def test_only_the_rows_in_use_are_read(tutti, path):
    spoil(path, "features", (SHAPE[0] - 1, 0), np.nan)
    large, small = tutti.train(CONFIG), tutti.train(CONFIG, "--set", "data.train=small.h5")
    assert_same_bits(large.weights, small.weights)
    assert peak(large) < peak(small) + BUDGET


def test_a_shuffled_epoch_stays_within_the_budget(tutti, path):
    config = job(DATA | {"shuffle": True, "shuffle_block": 8, "batch_size": 64}, model=[{"linear": {"units": CLASSES}}])
    large, small = (
        tutti.train(config, "--set", "train.epochs=1", "--set", f"data.train={name}", env={"OMP_NUM_THREADS": "1"})
        for name in ("train.h5", "small.h5")
    )
    assert sum(large.column("samples")) == SHAPE[0]
    assert BUDGET / 2 < peak(large) - peak(small) < BUDGET


def test_the_saved_shuffle_repeats_the_run_on_other_ranks_and_memory(tutti):
    tutti.write_data(*classified(900, (64,)), chunks=(8, 64), compression="gzip")
    data = {"memory": "80KiB", "batch_size": 20, "validation": {"fraction": 0.3}}
    first = tutti.train(job(data, precision="fp64"))
    saved = first.run_file["data"]
    assert saved["shuffle_block"] == 8
    assert 20 <= saved["shuffle_window"] < 630
    assert min(sum(first.column(name)) for name in ("read_ms", "decode_ms", "transform_ms")) > 0
    for ranks, memory in ((3, "80KiB"), (1, "1GiB"), (2, "20KiB")):
        flags = ["--set", f"output=on-{ranks}", "--set", f"data.memory={memory}"]
        result = tutti("train", first.output / "run.yaml", *flags, ranks=ranks).assert_done()
        again = Run(result, tutti.folder / f"on-{ranks}")
        assert_close(again.weights, first.weights, 1e-10)
        assert again.column("loss", "validation") == pytest.approx(first.column("loss", "validation"))
        assert ("data.memory" in result.stdout) == (ranks != 1)


@pytest.mark.parametrize("layout", ["files", "virtual"])
def test_many_files_under_a_low_limit_on_open_files(tutti, layout):
    x, y = classified(300)
    tutti.write_data(x, y)
    data = {"shuffle_window": "all", "validation": {"fraction": 0.2}}
    clean = tutti.train(job(data))
    joined = h5py.VirtualLayout(x.shape, x.dtype)
    for row in range(300):
        tutti.write_data(x[row], y[row], f"sample-{row}.h5", compression="gzip" if row % 2 else None)
        joined[row] = h5py.VirtualSource(f"sample-{row}.h5", "features", x[row].shape)
    with h5py.File(tutti.folder / "train.h5", "w") as file:
        file.create_virtual_dataset("features", joined)
        file["labels"] = y
    data |= {"train": "sample-*.h5", "samples": "files", "memory": "4KiB"} if layout == "files" else {}
    limited = ["sh", "-c", 'ulimit -n 64; exec "$@"', "sh"]
    assert_close(tutti.train(job(data), ranks=2, wrapper=limited).weights, clean.weights, 1e-5)


@pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="needs shared memory")
def test_a_node_caches_one_copy(tutti):
    tutti.write_data(*classified(1000, (256,)))
    # Room for one copy of 1 MB, but not for two.
    run = tutti.train(job({"memory": "2MiB", "threads": 1}, train={"epochs": 1}), ranks=2)
    assert run.run_file["data"]["shuffle_window"] == "all"
    assert [sum(run.column("read_ms", rank=rank)) for rank in range(2)] == [0, 0]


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

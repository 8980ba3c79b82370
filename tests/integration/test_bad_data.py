"""Bad data files are refused by file, dataset and row."""

import zlib

import h5py
import numpy as np
import pytest

from jobs import CLASSES, FEATURES, classified, job

X, Y = classified()


def changed(array, index, value):
    array = array.astype(np.result_type(array.dtype, type(value)))
    array[index] = value
    return array


BAD_VALUES = {
    "nan": (changed(X, (13, 2), np.nan), Y, ["features", "row 13"]),
    "nan-in-float16": (changed(X, (19, 4), np.nan).astype("f2"), Y, ["features", "row 19"]),
    "infinity": (changed(X, (0, 0), -np.inf), Y, ["features", "row 0"]),
    "beyond-fp32": (changed(X, (6, 1), 1e300), Y, ["features", "row 6"]),
    "label-too-large": (X, changed(Y, 13, CLASSES), ["labels", "row 13", str(CLASSES)]),
    "label-beyond-32-bits": (X, changed(Y, 13, 2**32), ["labels", "row 13"]),
    "label-negative": (X, changed(Y, 17, -1), ["labels", "row 17", "-1"]),
    "label-fraction": (X, changed(Y, 11, 1.5), ["labels", "row 11", "1.5"]),
    "label-nan": (X, changed(Y, 11, np.nan), ["labels", "row 11"]),
    "unequal-counts": (X, Y[:19], ["features", "labels", "20", "19"]),
    "no-rows": (X[:0], Y[:0], []),
    "no-columns": (X[:, :0], Y, ["features"]),
    "scalar": (np.float64(1), Y, ["features"]),
    "text-as-input": (X.astype("S4"), Y, ["features", "text"]),
    "empty-text-label": (X, np.where(np.arange(20) == 9, b"", b"cat"), ["labels", "row 9", "fill"]),
    "more-names-than-classes": (X, np.arange(20).astype("S4"), ["labels", "20", str(CLASSES)]),
    "compound": (np.zeros(20, [("first", "f4"), ("second", "i4")]), Y, ["features", "field", "first", "second"]),
    "ragged": (np.array([np.ones(n) for n in range(20)], h5py.vlen_dtype("f8")), Y, ["features", "ragged"]),
}
DAMAGE = {
    "empty": lambda _: b"",
    "not-hdf5": lambda _: b"a,b,c\n1,2,3\n" * 100,
    "cut-in-the-header": lambda content: content[:300],
    "cut-in-the-values": lambda content: content[:-40],
}


@pytest.mark.parametrize("name", BAD_VALUES)
def test_bad_datasets(tutti, name):
    x, y, facts = BAD_VALUES[name]
    tutti.write_data(x, y)
    tutti.attempt(job()).assert_error("train.h5", *facts)
    assert not (tutti.folder / "out" / "model.safetensors").exists()


@pytest.mark.parametrize("name", ["nan", "label-too-large"])
def test_a_bad_value_in_the_share_of_one_rank(tutti, name):
    x, y, facts = BAD_VALUES[name]
    tutti.write_data(x, y)
    tutti.attempt(job({"shuffle": False}), ranks=2).assert_error("train.h5", *facts)


@pytest.mark.parametrize(
    ("x", "y", "facts"), [BAD_VALUES["label-too-large"], (X[:, :4], Y, ["features"])], ids=["label", "other-shape"]
)
def test_bad_validation_data(tutti, x, y, facts):
    tutti.write_data(X, Y)
    tutti.write_data(x, y, "test.h5")
    tutti.attempt(job({"validation": "test.h5"})).assert_error("test.h5", *facts)


def test_a_binary_target_above_one(tutti):
    tutti.write_data(X, changed(np.zeros((20, CLASSES)), (14, 1), 2.0))
    tutti.attempt(job(loss="binary_cross_entropy")).assert_error("labels", "row 14")


def test_a_netcdf_fill_value(tutti):
    tutti.write_data(changed(np.zeros(X.shape), (12, 3), -999).astype("i2"), Y)
    with h5py.File(tutti.folder / "train.h5", "r+") as file:
        file["features"].attrs.update({"_FillValue": np.array([-999], "i2"), "scale_factor": 0.1})
    tutti.attempt(job()).assert_error("features", "row 12", "_FillValue")


@pytest.mark.parametrize(
    ("data", "facts", "ranks"),
    [
        ({"train": "absent.h5"}, ["absent.h5"], 1),
        ({"train": "absent.h5"}, ["absent.h5"], 2),
        ({"validation": "absent.h5"}, ["absent.h5"], 1),
        ({"train": "folder"}, ["folder"], 1),
        ({"input": {"dataset": "featurs"}}, ["train.h5", "featurs", "features"], 1),
        ({"input": {"dataset": "no/such/path"}}, ["train.h5", "no/such/path"], 1),
        ({"input": {"dataset": "extras"}}, ["train.h5", "extras"], 1),
        ({"input": {"dataset": "dangling"}}, ["train.h5", "dangling"], 1),
    ],
    ids=str,
)
def test_missing_files_and_datasets(tutti, data, facts, ranks):
    tutti.write_data(X, Y)
    (tutti.folder / "folder").mkdir()
    with h5py.File(tutti.folder / "train.h5", "r+") as file:
        file.create_group("extras")
        file["dangling"] = h5py.SoftLink("/nowhere")
    tutti.attempt(job(data), ranks=ranks).assert_error(*facts)


@pytest.mark.parametrize("name", DAMAGE)
def test_damaged_files(tutti, name):
    tutti.write_data(X, Y)
    tutti.write("train.h5", DAMAGE[name]((tutti.folder / "train.h5").read_bytes()))
    tutti.attempt(job()).assert_error("train.h5")


@pytest.mark.parametrize(
    ("storage", "content", "memory", "ranks"),
    [
        ({"compression": "gzip"}, b"not a deflate stream", "1GiB", 2),
        ({"compression": "gzip"}, zlib.compress(bytes(199)), "300B", 2),
        ({"compression": "gzip"}, zlib.compress(bytes(10**6)), "1GiB", 1),
        ({"compression": "lzf"}, b"\xff" * 40, "300B", 1),
        ({"fletcher32": True}, b"\x01" * 204, "1GiB", 1),
    ],
    ids=["gzip", "too-short", "too-long", "lzf", "checksum"],
)
def test_a_damaged_chunk(tutti, storage, content, memory, ranks):
    tutti.write_data(X, Y, chunks=(5, FEATURES), **storage)
    with h5py.File(tutti.folder / "train.h5", "r+") as file:
        file["features"].id.write_direct_chunk((15, 0), content)
    tutti.attempt(job({"memory": memory}), ranks=ranks).assert_error("train.h5", "features", "row 15")


def test_a_missing_filter(tutti):
    with h5py.File(tutti.folder / "train.h5", "w") as file:
        file.create_dataset("features", X.shape, "f4", compression=345, allow_unknown_filter=True)
        file["labels"] = Y
    tutti.attempt(job()).assert_error("train.h5", "features", "345", "HDF5_PLUGIN_PATH")


@pytest.mark.parametrize(
    ("x", "y", "facts"),
    [
        (X[:, :4], Y, ["features", "part-1.h5"]),
        (X, Y[:19], ["labels", "20", "19"]),
        (changed(X, (3, 0), np.inf), Y, ["features", "row 3"]),
    ],
    ids=["shape", "count", "value"],
)
def test_a_bad_shard(tutti, x, y, facts):
    tutti.write_data(X, Y, "part-1.h5")
    tutti.write_data(x, y, "part-2.h5")
    tutti.attempt(job({"train": "part-*.h5"}), ranks=2).assert_error("part-2.h5", *facts)


@pytest.mark.parametrize(
    ("data", "facts"),
    [
        ({"train": "none-*.h5"}, ["none-*.h5"]),
        ({"train": "list.txt"}, ["list.txt", "line 3", "absent.h5"]),
        ({"train": "wide.txt"}, ["wide.txt", "line 1", "UTF-8"]),
        ({"validation": 0.1}, ["fraction"]),
        ({"samples": "groups"}, ["train.h5", "data.groups"]),
        ({"input": {"dataset": "features", "select": "1:x"}}, ["job.yaml", "select"]),
        ({"input": {"dataset": "features", "select": ":, 0"}}, ["features", "select"]),
        ({"input": {"dataset": "features", "transpose": [1, 0]}}, ["features", "transpose"]),
        ({"input": {"dataset": "features", "sample_axis": 2}}, ["features", "sample_axis"]),
        ({"input": {"dataset": "features", "field": "pixels"}}, ["features", "pixels"]),
        ({"target": {"dataset": "labels", "first_class": 1}}, ["labels", "row", "first_class"]),
        ({"augment": {"flip": "horizontal"}}, ["data.augment", "shape"]),
    ],
    ids=str,
)
def test_settings_that_do_not_fit_the_files(tutti, data, facts):
    tutti.write_data(X, Y)
    tutti.write("list.txt", "train.h5\n\nabsent.h5")
    tutti.write("wide.txt", "train.h5\n".encode("utf-16"))
    tutti.attempt(job(data)).assert_error(*facts)


@pytest.mark.parametrize("row", [[0, 0, 0], [1, 0, 1], [0.5, 0.5, 0]], ids=str)
def test_labels_that_are_not_one_hot(tutti, row):
    tutti.write_data(X, np.insert(np.eye(CLASSES)[Y[:19]], 7, row, 0))
    tutti.attempt(job({"target": {"dataset": "labels", "one_hot": True}})).assert_error("labels", "row 7", "one-hot")


def test_a_validation_label_that_training_lacks(tutti):
    names = np.array([b"cat", b"dog", b"eel"])
    tutti.write_data(X, names[Y])
    tutti.write_data(X[:3], np.array([b"cat", b"dog", b"fox"]), "test.h5")
    tutti.attempt(job({"validation": "test.h5"})).assert_error("test.h5", "row 2", "fox")


@pytest.mark.parametrize(
    ("shape", "chunks", "limit"), [((20, 2**31), (1, 2**20), "4.0 GiB"), ((2**28, 3), (2**28, 3), "2.0 GiB")]
)
def test_samples_and_chunks_past_the_limits(tutti, shape, chunks, limit):
    with h5py.File(tutti.folder / "train.h5", "w") as file:
        file.create_dataset("features", shape, "f4", chunks=chunks)
        file["labels"] = Y
    tutti.attempt(job()).assert_error("features", limit)

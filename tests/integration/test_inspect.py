"""`tutti inspect` describes a file, and its `data:` section trains."""

import re

import h5py
import numpy as np
import pytest

from imports import section

COUNT = 24
RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.integers(0, 256, (COUNT, 6, 5, 3), np.uint8)
TABLE = RANDOM.normal(size=(COUNT, 7))
LABELS = np.arange(COUNT) % 4
ONE_HOT = np.eye(4)[LABELS]
AUTO = {"mean": "auto", "std": "auto"}


def write(tutti, datasets, name="in.h5", **storage):
    with h5py.File(tutti.folder / name, "w") as file:
        for path, values in datasets.items():
            file.create_dataset(path, data=values, **storage)


def records():
    rows = np.zeros(COUNT, [("id", "i8"), ("hits", ">f4", (7,)), ("label", "i2")])
    rows["id"], rows["hits"], rows["label"] = np.arange(COUNT), TABLE, LABELS
    return rows


def groups(pattern):
    return {
        f"{pattern.format(i)}/{name}": each[i] for i in range(COUNT) for name, each in (("u", TABLE), ("k", LABELS))
    }


# The datasets; then the input, the target and the other keys that suit them.
LAYOUTS = {
    "channels-last": (
        {"a": IMAGES, "b": LABELS.reshape(-1, 1, 1, 1)},
        {"dataset": "a", "transpose": [2, 0, 1]},
        {"dataset": "b"},
    ),
    "grey": ({"images": IMAGES[..., 0], "y": LABELS}, {"dataset": "images", "shape": [1, 6, 5]}, {"dataset": "y"}),
    "one-hot": ({"X": TABLE, "Y": ONE_HOT, "Z": LABELS}, {"dataset": "X"}, {"dataset": "Y", "one_hot": True}),
    "matlab": (
        {"X": TABLE.T, "Y": LABELS[None] + 1.0},
        {"dataset": "X", "sample_axis": -1},
        {"dataset": "Y", "sample_axis": -1, "first_class": 1},
    ),
    "compound": (
        {"events": records()},
        {"dataset": "events", "field": "hits"},
        {"dataset": "events", "field": "label"},
    ),
    "splits": (
        {"test/x": TABLE, "test/y": LABELS, "train/x": TABLE, "train/y": LABELS},
        {"dataset": "train/x"},
        {"dataset": "train/y"},
    ),
    "text-labels": ({"x": TABLE, "kind": np.array([b"a", b"b"])[LABELS % 2]}, {"dataset": "x"}, {"dataset": "kind"}),
    "gaps": (
        {"x": np.where(TABLE > 1, np.nan, TABLE), "energy": TABLE[:, :2]},
        {"dataset": "x", "fill": "mean"},
        {"dataset": "energy"} | AUTO,
    ),
    "row-index": (
        {"x": TABLE, "n": np.arange(COUNT), "event_id": RANDOM.permutation(999)[:COUNT], "energy": TABLE[:, 0]},
        {"dataset": "x"},
        {"dataset": "energy"} | AUTO,
    ),
    "index-columns": (
        {"table": np.column_stack([np.arange(COUNT), TABLE, 2 * np.arange(COUNT)]), "n": np.arange(COUNT)},
        {"dataset": "table", "select": "1:7"},
        {"dataset": "table", "select": "7:8"} | AUTO,
    ),
    "beside-a-sparse-matrix": (
        {f"X/{name}": IMAGES.ravel()[:COUNT] for name in ("data", "indices", "indptr")} | {"a": TABLE, "b": LABELS},
        {"dataset": "a"},
        {"dataset": "b"},
    ),
    "one-table": (
        {"jets": np.hstack([TABLE, ONE_HOT, np.zeros((COUNT, 1))])},
        {"dataset": "jets", "select": "0:7"},
        {"dataset": "jets", "select": "7:11", "one_hot": True},
    ),
    "groups": (groups("{:04}"), {"dataset": "u"}, {"dataset": "k"}, {"samples": "groups"}),
    "some-groups": (
        groups("runs/s{}") | {"runs/setup/dt": 0.1},
        {"dataset": "u"},
        {"dataset": "k"},
        {"samples": "groups", "groups": "runs/s[0-9]*"},
    ),
    "one-sample": (
        {"full": RANDOM.normal(size=(8, 8, 8, 4)), "parameters": TABLE[0, :4]},
        {"dataset": "full", "transpose": [3, 0, 1, 2]},
        {"dataset": "parameters"} | AUTO,
        {"samples": "files"},
    ),
    "odd-names": ({'a: "b" #\\\x1b[2J\n': TABLE, "no": LABELS}, {"dataset": 'a: "b" #\\\x1b[2J\n'}, {"dataset": "no"}),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_section_suits_the_layout(tutti, name):
    datasets, source, target, *others = LAYOUTS[name]
    write(tutti, datasets)
    result = tutti("inspect", "in.h5")
    expected = {"train": "in.h5", "input": source | AUTO, "target": target, "batch_size": 128}
    assert section(result) == expected | dict(*others)
    assert not re.search("[\0-\t\v-\x1f]", result.stdout)


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_section_trains_as_it_is_printed(tutti, name):
    write(tutti, LAYOUTS[name][0])
    text = tutti("inspect", "in.h5").assert_done().stdout
    loss, units = re.search(r"With loss: (\w+), the last layer gives (\d+)", text).groups()
    rest = f"model: [flatten, linear: {{units: {units}}}]\nloss: {loss}\n"
    rest += "optimizer: {type: sgd, lr: 0.001}\ntrain: {epochs: 1}\n"
    tutti.write("job.yaml", text[text.index("\ndata:\n") :] + rest)
    tutti("train", "job.yaml").assert_done()


def test_a_sparse_matrix_is_no_input(tutti):
    write(tutti, {"X/data": TABLE.ravel(), "X/indices": np.arange(168) % 7, "X/indptr": np.arange(25) * 7, "y": LABELS})
    text = tutti("inspect", "in.h5").assert_done().stdout
    assert "sparse matrix" in text
    assert "\ndata:\n" not in text


def test_the_index_of_a_pandas_frame_is_no_target(tutti):
    write(tutti, {"df/axis1": LABELS, "df/block0_values": TABLE})
    with h5py.File(tutti.folder / "in.h5", "a") as file:
        file["df"].attrs["pandas_type"] = np.bytes_("frame")
    assert section(tutti("inspect", "in.h5"))["target"]["dataset"] == "df/block0_values"


def line_of(text, start):
    (line,) = [line for line in text.splitlines() if line.startswith(start)]
    return line


def test_types_storage_and_ranges(tutti):
    with h5py.File(tutti.folder / "in.h5", "w") as file:
        file.create_dataset("small", data=np.array([[-2.5, np.nan], [7, np.inf]], ">f4"), compression="lzf")
        file.create_dataset("huge", (10**9, 1000), "i2", chunks=(100, 1000), compression="gzip", shuffle=True)[-1] = 9
        file.create_dataset("odd", (4,), "u1", chunks=(2,), compression=40_000, allow_unknown_filter=True)
        file.create_dataset("ragged", (3,), h5py.vlen_dtype("f4"))
        file["nothing"], file["scalar"], file["none"] = h5py.Empty("f4"), "hello", np.zeros((0, 3))
    text = tutti("inspect", "in.h5").assert_done().stdout
    for start, facts in {
        "small ": ["[2, 2]", "float32 (big-endian)", "lzf  ", "-2.5 to 7, 1 missing, 1 infinite"],
        "huge ": ["[1000000000, 1000]", "int16", "chunks [100, 1000], shuffle, gzip", "0 to 9 (in a sample of"],
        "odd ": ["filter 40000 (MISSING)"],
        "warning: 'odd'": ["HDF5_PLUGIN_PATH"],
    }.items():
        assert [fact for fact in facts if fact not in line_of(text, start)] == []
    assert "sample" not in line_of(text, "small ")


@pytest.mark.parametrize(("chunks", "is_slow"), [((50_000, 1, 1), True), ((1, 1, 28), True), ((300, 28, 28), False)])
def test_a_slow_chunk_shape_gets_a_warning(tutti, chunks, is_slow):
    with h5py.File(tutti.folder / "in.h5", "w") as file:
        file.create_dataset("x", (50_000, 28, 28), "u1", chunks=chunks, compression="gzip")
    assert ("will be slow" in tutti("inspect", "in.h5").assert_done().stdout) == is_slow


def test_many_groups_and_datasets_are_summed_up(tutti):
    write(tutti, {f"s{i}/x": TABLE[0] for i in range(600)} | {f"loose/d{i}": [i] for i in range(600)})
    text = tutti("inspect", "in.h5").assert_done().stdout
    assert "600 x [7]" in text
    assert "597 more" in text
    assert text.count("\n") < 25


def test_links_in_circles_and_to_nowhere(tutti):
    write(tutti, {"g/x": TABLE, "g/y": LABELS})
    with h5py.File(tutti.folder / "in.h5", "a") as file:
        file["g/up"] = file["/"]
        file["g/soft"], file["loop"] = h5py.SoftLink("/g"), h5py.SoftLink("/loop")
        file["self"], file["gone"] = h5py.ExternalLink("in.h5", "/"), h5py.ExternalLink("absent.h5", "/")
    result = tutti("inspect", "in.h5")
    assert section(result)["input"]["dataset"] == "g/x"
    assert re.findall("note: '(.*?)'", result.stdout) == ["g/soft", "g/up", "gone", "loop", "self"]


def test_files_that_are_not_whole(tutti):
    write(tutti, {"x": TABLE, "y": LABELS}, fletcher32=True)
    whole = (tutti.folder / "in.h5").read_bytes()
    tutti.write("chunk.h5", whole.replace(TABLE[3].tobytes(), bytes(56)))
    assert "warning: 'x': rows 0 to 23" in tutti("inspect", "chunk.h5").assert_done().stdout
    tutti.write("cut.h5", whole[:3000])
    tutti.write("text.h5", "1,2,3")
    for name in ("cut.h5", "text.h5", "absent.h5"):
        tutti("inspect", name).assert_error(name)


def test_random_damage_never_crashes(tutti):
    write(tutti, {"g/events": records(), "x": TABLE}, compression="gzip")
    whole = np.fromfile(tutti.folder / "in.h5", np.uint8)
    random = np.random.default_rng(0)
    for _ in range(15):
        damaged = whole.copy()
        damaged[random.choice(np.flatnonzero(whole), 6)] = random.integers(0, 256, 6)
        tutti.write("in.h5", damaged.tobytes())
        result = tutti("inspect", "in.h5")
        if result.status != 0:
            result.assert_error("in.h5")

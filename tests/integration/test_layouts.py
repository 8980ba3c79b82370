"""The same samples train the same model, wherever and however they lie in files."""

import h5py
import numpy as np
import pytest

from harness import Run, Tutti
from jobs import CLASSES, job
from weights import assert_close, assert_same_bits

ROWS = 23
X = np.random.default_rng(0).integers(256, size=(ROWS, 3, 6, 5)).astype("u1")
Y = np.random.default_rng(1).integers(CLASSES, size=ROWS)
NAMES = np.array(["class 2", "class 10", "größer"], object)
MODEL = [{"conv2d": {"channels": 4, "kernel": 3}}, "tanh", "flatten", {"linear": {"units": CLASSES}}]
PER_PIXEL = [{"conv2d": {"channels": CLASSES, "kernel": 1}}]
FROZEN = {"type": "sgd", "lr": 0}


def configured(source=None, target=None, sections=None, **data):
    source = {"dataset": "x", "mean": 128, "std": 64} | (source or {})
    fields = {"input": source, "target": {"dataset": "y"} | (target or {}), "shuffle_window": "all"}
    return job(fields | data, **{"model": MODEL} | (sections or {}))


def write(path, attributes=None, storage=None, **datasets):
    """`attributes` and `storage` are those of x."""
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        for name, values in datasets.items():
            file.create_dataset(name, data=values, **(storage or {}) if name == "x" else {})
        for name, value in (attributes or {}).items():
            file["x"].attrs[name] = value


def mixed_shards(folder):
    """Each of its own type and packing, one empty, in natural order."""
    write(folder / "part-1.h5", x=X[:4], y=Y[:4].astype("f4"))
    write(folder / "part-2.h5", x=X[:0], y=Y[:0])
    packing = {"scale_factor": 0.25, "add_offset": 9}
    write(folder / "part-9.h5", packing, {"compression": "lzf"}, x=(X[4:15].astype(">i2") - 9) * 4, y=Y[4:15])
    write(folder / "part-10.h5", None, {"scaleoffset": 0}, x=X[15:].astype("i4"), y=Y[15:].astype("u1"))
    return configured(train="part-*.h5")


def a_list_beside_its_files(folder):
    write(folder / "set/b c.h5", x=X[:9], y=Y[:9, None] + 1.0)
    write(folder / "set/a.h5", x=X[9:20], y=Y[9:20, None] + 1.0)
    write(folder / "last[1].h5", x=X[20:], y=Y[20:, None] + 1.0)
    (folder / "set/list.txt").write_bytes(b"\xef\xbb\xbfset/b c.h5 \r\n\r\na.h5")
    return configured(target={"first_class": 1}, train=["set/list.txt", "last[1].h5"])


def matlab_with_labels_apart(folder):
    write(folder / "x1.h5", None, {"chunks": (2, 6, 2, 4), "compression": "gzip"}, x=X[:10].T)
    write(folder / "x2.h5", x=X[10:].T)
    write(folder / "y.h5", y=np.vstack([np.full(ROWS, 7), np.eye(CLASSES)[Y].T]))
    target = {"sample_axis": 1, "select": "1:", "one_hot": True}
    return configured({"sample_axis": -1, "transpose": [2, 1, 0]}, target, train={"input": "x?.h5", "target": "y.h5"})


def a_file_for_each_sample_and_one_for_the_labels(folder):
    for row in range(ROWS):
        write(folder / f"s{row}.h5", x=np.stack([X[row] * 0, X[row]], -1)[::-1])
    write(folder / "y.h5", y=Y)
    files = {"input": "s*.h5", "target": "y.h5"}
    return configured({"select": "::-1, ..., 1"}, {"samples": "rows"}, train=files, samples="files")


def nested_groups_with_text_labels(folder):
    with h5py.File(folder / "train.h5", "w") as file:
        file.create_group("runs/notes")
        for row in range(ROWS):
            file.create_dataset(f"runs/{row}/x", data=X[row].ravel(), compression="lzf", shuffle=True)
            file[f"runs/{row}/y"] = NAMES[Y[row]]
    return configured({"shape": [3, 6, 5]}, samples="groups", groups="runs/[0-9]*")


def table_of(label_type, labels):
    def case(folder):
        table = np.zeros(ROWS, [("id", "u1"), ("event", [("pixels", ">f4", X.shape[1:])]), ("kind", label_type)])
        table["event"]["pixels"], table["kind"] = X, labels
        write(folder / "train.h5", None, {"chunks": (4,), "compression": "gzip"}, x=table)
        return configured({"field": "event.pixels"}, {"dataset": "x", "field": "kind"})

    return case


def virtual_of(axis):
    def case(folder):
        layout = h5py.VirtualLayout(X.shape, X.dtype)
        for name, part in (("b.h5", slice(0, 2)), ("a.h5", slice(2, None))):
            where = (slice(None),) * axis + (part,)
            write(folder / name, None, {"chunks": (2, 1, 6, 5), "compression": "lzf"}, x=X)
            layout[where] = h5py.VirtualSource(name, "x", X.shape)[where]
        with h5py.File(folder / "train.h5", "w") as file:
            file.create_virtual_dataset("x", layout)
            file["y"] = Y
        return configured()

    return case


def a_link_to_another_file(folder):
    write(folder / "other.h5", padding=np.ones(99), x=X)
    with h5py.File(folder / "train.h5", "w") as file:
        file["x"], file["y"] = h5py.ExternalLink("other.h5", "x"), Y
    return configured()


def missing_values(folder):
    common = X[0, 0, 0, 0]
    marked = np.where(common == X, np.resize([np.nan, 1e20, -1], X.shape), X).astype("f4")
    write(folder / "train.h5", {"_FillValue": 1e20, "missing_value": -1}, x=marked, y=Y)
    return configured({"fill": int(common)})


LAYOUTS = {
    "shards": mixed_shards,
    "list": a_list_beside_its_files,
    "matlab": matlab_with_labels_apart,
    "files": a_file_for_each_sample_and_one_for_the_labels,
    "groups": nested_groups_with_text_labels,
    "table-with-enum": table_of(h5py.enum_dtype({"z": -4, "y": 6, "x": 300}, ">i2"), np.array([-4, 6, 300])[Y]),
    "table-with-text": table_of(h5py.string_dtype(), NAMES[Y]),
    "table-with-padded-text": table_of("S9", np.array([b"a  ", b"b", b"ninechars"])[Y]),
    "virtual-rows": virtual_of(0),
    "virtual-channels": virtual_of(1),
    "link": a_link_to_another_file,
    "missing": missing_values,
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    tutti = Tutti(tmp_path_factory.mktemp("clean"))
    write(tutti.folder / "train.h5", x=X, y=Y)
    return tutti.train(configured()).weights


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts_cached_and_streamed(tutti, clean, name):
    config = LAYOUTS[name](tutti.folder)
    assert_close(tutti.train(config).weights, clean, 1e-5)
    assert_close(tutti.train(config, "--set", "data.memory=200B").weights, clean, 1e-5)


def test_class_names_are_recorded_and_can_be_given(tutti, clean):
    write(tutti.folder / "train.h5", x=X, y=NAMES[Y])
    assert tutti.train(configured(), ranks=2).run_file["data"]["target"]["classes"] == list(NAMES)
    write(tutti.folder / "train.h5", x=X, y=NAMES[::-1][Y])
    assert_same_bits(tutti.train(configured(target={"classes": list(NAMES[::-1])})).weights, clean)


def test_measured_statistics_ignore_the_rank_count_and_repeat_the_run(tutti):
    random = np.random.default_rng(0)
    x = random.normal([[1e9], [-5], [7]], [[1], [30], [0]], (9000, 3, 30))
    x[random.random(x.shape) < 0.01] = np.nan
    y = random.normal([3, 50, 0], [1, 2, 3], (9000, 3))
    write(tutti.folder / "train.h5", x=x, y=y)
    auto = {"mean": "auto", "std": "auto"}
    sections = {"loss": "mse", "train": {"iterations": 1}, "optimizer": {"type": "sgd", "lr": 1e-20}}
    config = configured(auto | {"shape": [3, 6, 5], "fill": 0}, auto, sections)
    alone, three = tutti.train(config), tutti.train(config, ranks=3)
    saved = alone.run_file["data"]
    assert three.run_file["data"] == saved
    assert saved["input"]["mean"] == pytest.approx(np.nanmean(x, (0, 2)), rel=1e-12)
    assert saved["input"]["std"] == pytest.approx([*np.nanstd(x, (0, 2))[:2], 1], rel=1e-7)
    assert saved["target"]["std"] == pytest.approx(y.std(0), rel=1e-12)
    again = Run(
        tutti("train", alone.output / "run.yaml", "--set", "output=again").assert_done(), tutti.folder / "again"
    )
    assert again.column("score") == alone.column("score")


def test_channels_on_the_last_axis(tutti):
    model = {"model": ["flatten", {"linear": {"units": CLASSES}}]}
    write(tutti.folder / "train.h5", x=X, y=Y)
    measured = tutti.train(configured({"mean": "auto", "std": "auto", "channel_axis": -1}, None, model))
    write(tutti.folder / "train.h5", x=(X - X.mean((0, 1, 2))) / X.std((0, 1, 2)), y=Y)
    assert_close(measured.weights, tutti.train(configured({"mean": 0, "std": 1}, None, model)).weights, 1e-5)


def test_a_validation_fraction_is_left_out_of_training_and_its_statistics(tutti):
    write(tutti.folder / "train.h5", x=np.ones((20, 1)), y=2.0 ** np.arange(20))
    model = [{"linear": {"units": 1}}]
    sections = {"model": model, "loss": "mae", "optimizer": FROZEN, "precision": "fp64", "train": {"epochs": 1}}
    sections["init"] = tutti.write_weights({"0.weight": np.zeros((1, 1)), "0.bias": np.zeros(1)})
    data = {"validation": {"fraction": 0.25}, "batch_size": 15}
    run = tutti.train(configured(None, None, sections, **data))
    # Each row is one bit of these sums.
    trained, held_out = round(run.column("score")[0] * 15), round(run.event("validation")["loss"] * 5)
    assert trained + held_out == 2**20 - 1
    assert [(held_out >> shift & 15).bit_count() for shift in range(0, 20, 4)] == [1] * 5
    measured = tutti.train(configured(None, {"mean": "auto"}, sections, **data))
    assert measured.run_file["data"]["target"]["mean"] == pytest.approx(trained / 15)


@pytest.mark.parametrize("loss", ["cross_entropy", "mse"])
def test_missing_targets_are_left_out_of_the_loss(tutti, loss):
    y = np.eye(CLASSES)[Y] if loss == "mse" else Y.astype("f4")
    write(tutti.folder / "train.h5", x=X[5:], y=y[5:])
    config = configured(None, {"fill": 0}, {"loss": loss}, batch_size=ROWS)
    fewer = tutti.train(config).weights
    y[:5] = np.nan
    write(tutti.folder / "train.h5", x=X, y=y)
    assert_close(tutti.train(config).weights, fewer, 1e-5)


AUGMENT = {"crop": {"size": [5, 4], "padding": 2}, "flip": ["horizontal", "vertical"]}


def test_augmentation_ignores_the_rank_count_and_the_stored_type(tutti):
    config = configured(augment=AUGMENT | {"cutout": 2, "fill": 77}, validation="train.h5")
    write(tutti.folder / "train.h5", x=X, y=Y)
    as_bytes = tutti.train(config).weights
    write(tutti.folder / "train.h5", x=X.astype("f4"), y=Y)
    assert_close(tutti.train(config, "--set", "data.memory=4KiB", ranks=2).weights, as_bytes, 1e-5)


def test_augmentation_differs_by_sample_and_epoch_and_spares_validation(tutti):
    write(tutti.folder / "train.h5", x=X[[0, 0, 0, 0]], y=Y[[0, 0, 0, 0]])
    data = {"batch_size": 2, "shuffle": False, "validation": "train.h5"}
    augment = {"crop": {"padding": 2}, "flip": "horizontal", "cutout": 2}
    changed = tutti.train(configured(None, None, {"optimizer": FROZEN}, augment=augment, **data), ranks=2)
    plain = tutti.train(configured(None, None, {"optimizer": FROZEN}, **data))
    assert len({*changed.column("score"), *changed.column("score", rank=1)}) == 8
    assert changed.column("loss", "validation") == pytest.approx(plain.column("loss", "validation"))


def test_targets_move_with_their_pixels(tutti):
    hot = np.eye(CLASSES, dtype="u1")[X[:, 0] % CLASSES].transpose(0, 3, 1, 2)
    write(tutti.folder / "train.h5", x=hot, y=hot)
    # This model is right wherever input and target agree, and unsure in the padding.
    init = tutti.write_weights({"0.weight": 50 * np.eye(CLASSES)[..., None, None], "0.bias": np.zeros(CLASSES)})
    sections = {"model": PER_PIXEL, "optimizer": FROZEN, "init": init}
    config = configured({"mean": 0, "std": 1}, {"one_hot": True}, sections, augment=AUGMENT, validation="train.h5")
    run = tutti.train(config)
    assert max(run.column("score") + run.column("loss", "validation")) < 1e-6


def test_targets_that_cannot_move_along_are_refused(tutti):
    write(tutti.folder / "train.h5", x=X, y=X[:, 0].reshape(ROWS, -1) % CLASSES)
    config = configured(None, None, {"model": PER_PIXEL}, augment={"flip": "vertical"})
    tutti.attempt(config).assert_error("data.augment", "data.target.shape")

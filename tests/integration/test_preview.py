"""`tutti preview` gives the samples as a model gets them, in a file or on a page."""

import h5py
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from previews import attempt_preview, data_of, preview, write_arrays

RANDOM = np.random.default_rng


def test_whole_numbers_stay_whole_and_the_rest_is_normalised(tutti):
    random = RANDOM(0)
    arrays = {
        "real": random.normal(5, 3, (10, 2, 3)),
        "pixels": random.integers(0, 256, (10, 4), "u1"),
        "short": random.integers(-300, 300, 10, "i2"),
        "event": 2**52 + np.arange(10),
        "flag": random.random((10, 2)) < 0.5,
        "kind": np.array([b"pion", b"muon"] * 5),
    }
    write_arrays(tutti.folder / "a.h5", **arrays)
    data = data_of(arrays)
    data["fields"]["real"] |= {"mean": "auto", "std": "auto", "channel_axis": 0}
    data["fields"]["scaled"] = {"dataset": "pixels", "std": 255}
    got = preview(tutti, data)
    real = arrays["real"]
    assert_allclose(got["real"], (real - real.mean((0, 2))[:, None]) / real.std((0, 2))[:, None], atol=1e-5)
    assert_allclose(got["scaled"], arrays["pixels"] / 255, rtol=1e-6)
    for name in ("pixels", "short", "event", "flag"):
        assert got[name].dtype.kind in "iu"
        assert_array_equal(got[name], arrays[name])
    assert list(got["kind"]) == [1, 0] * 5


def test_a_number_that_would_lose_digits_is_refused(tutti):
    write_arrays(tutti.folder / "a.h5", event=2**60 + np.arange(4))
    attempt_preview(tutti, data_of(["event"])).assert_error("a.h5", "event", "2^53")
    assert not (tutti.folder / "samples.h5").exists()


def test_epochs_limits_and_splits(tutti):
    write_arrays(tutti.folder / "a.h5", row=np.arange(20))
    data = data_of(["row"], shuffle=True, validation={"fraction": 0.25})
    first, second = preview(tutti, data, "--epochs", "2")["row"].reshape(2, 15)
    assert sorted(first) == sorted(second) and list(first) != list(second)
    assert_array_equal(preview(tutti, data, "--limit", "6")["row"], first[:6])
    assert sorted([*first, *preview(tutti, data, "--split", "validation")["row"]]) == list(range(20))
    attempt_preview(tutti, data_of(["row"]), "--split", "validation").assert_error("data.validation")


def test_a_model_gets_what_its_preview_shows(tutti):
    random = RANDOM(1)
    write_arrays(tutti.folder / "a.h5", x=random.integers(0, 256, (8, 1, 4, 4), "u1"), y=np.eye(3)[np.arange(8) % 3])
    fields = {"input": {"dataset": "x", "mean": 128, "std": 64}, "target": {"dataset": "y", "one_hot": True}}
    data = {"train": "a.h5", "batch_size": 4, "augment": {"quarter_turns": "all", "noise": 0.5}} | fields
    sections = {"model": ["flatten", {"linear": {"units": 3, "bias": False}}], "loss": "cross_entropy", "seed": 3}
    got = preview(tutti, data, **sections)
    weight = random.normal(size=(3, 16))
    logits = got["input"].reshape(8, 16) @ weight.T
    losses = np.log(np.exp(logits).sum(1)) - logits[np.arange(8), got["target"]]
    rest = {"init": tutti.write_weights({"1.weight": weight}), "optimizer": {"type": "sgd", "lr": 0}}
    run = tutti.train({"data": data, "train": {"epochs": 1}} | sections | rest, ranks=2)
    assert_allclose(run.column("averaged_score"), losses.reshape(2, 4).mean(1), rtol=1e-5)
    alone = preview(tutti, data, seed=3)
    assert_array_equal(alone["input"], got["input"])
    assert_array_equal(alone["target"], got["target"])


def test_it_writes_over_no_input(tutti):
    write_arrays(tutti.folder / "a.h5", row=np.arange(4))
    for out in ("a.h5", "job.yaml"):
        attempt_preview(tutti, data_of(["row"]), out=out).assert_error(out, "inputs")
    attempt_preview(tutti, data_of(["row"]), out="samples.zarr").assert_error("samples.zarr", "format")
    preview(tutti, data_of(["row"]))
    tutti("preview", "job.yaml", "--out", "samples.h5").assert_error("--overwrite")
    with h5py.File(tutti.folder / "a.h5") as file:
        assert list(file["row"]) == [0, 1, 2, 3]


def test_the_page_draws_each_kind_of_field(tutti, browser):
    random = RANDOM(2)
    photo = np.zeros((20, 3, 6, 5), "u1")
    photo[:, 0, 0, 0] = 255
    label = np.zeros((20, 9, 10, 11), "u1")
    label[:, 1, 2, 3] = 1
    markup = "<b>&amp;<"
    arrays = {"photo": photo, "label": label, "signal": random.normal(size=(20, 50, 2)), markup: [b"<i>"] * 20}
    write_arrays(tutti.folder / "a.h5", **arrays)
    attempt_preview(tutti, data_of(arrays), out="samples.html").assert_done()
    page = browser.open(tutti.folder / "samples.html")
    assert [row[2:] for row in page.rows("table")] == [["[1, :, :][:, 2, :][:, :, 3]", "", "0 (<i>)"]] * 16
    assert page.texts("thead th")[3].startswith(markup)
    assert len(page.texts("svg path")) == 2 * 16
    corner = """const image = document.images[0], canvas = document.createElement("canvas").getContext("2d");
        canvas.drawImage(image, 0, 0);
        return [image.naturalHeight, image.naturalWidth, ...canvas.getImageData(0, 0, 2, 1).data];"""
    assert page.run(corner) == [6, 5, 255, 0, 0, 255, 0, 0, 0, 255]


def test_the_page_names_steps_and_variables_and_takes_them_for_no_volume(tutti, browser):
    names = ["<b>", *"abcdefgh"]
    write_arrays(tutti.folder / "a.h5", **{name: RANDOM(3).normal(size=(3, 9, 10)) for name in names})
    fields = {
        "past": {"dataset": names, "steps": [-1, 0]},
        "point": {"dataset": names[:2], "select": ":, 0, 0", "std": 2},
    }
    attempt_preview(tutti, data_of([]) | {"fields": fields}, out="samples.html").assert_done()
    page = browser.open(tutti.folder / "samples.html")
    assert page.texts("figcaption")[:8] == [f"[step -1, {name}, :, :]" for name in names[:8]]
    assert page.rows("table")[0][2].startswith("<b>: ")

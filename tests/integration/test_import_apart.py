"""Files that were imported apart are used together only if their numbers mean the same."""

import numpy as np
import pytest
import yaml
from PIL import Image

from imports import imported

FIRST = "mass,span,kind\n1,2,crane\n3,5,heron\n4,1,plover\n"
APART = {
    "classes": ("mass,span,kind\n3,6,heron\n4,2,plover\n", "heron"),
    "order": ("span,mass,kind\n1,3,crane\n3,6,heron\n4,2,plover\n", "span"),
    "names": ("mass,beak,kind\n1,3,crane\n3,6,heron\n4,2,plover\n", "beak"),
}


def job(x="features", y="labels", model=("flatten", {"linear": {"units": 3}}), loss="cross_entropy", **data):
    return {
        "data": {"train": "train.h5", "input": {"dataset": x}, "target": {"dataset": y}, "batch_size": 2} | data,
        "model": model,
        "loss": loss,
        "optimizer": {"type": "sgd", "lr": 0.01},
        "train": {"epochs": 1},
    }


def import_tables(tutti, first, second, flags=("--label", "kind")):
    for name, content in (("train", first), ("other", second)):
        tutti.write(f"{name}.csv", content)
        imported(tutti, "csv", f"{name}.csv", *flags, out=f"{name}.h5")


@pytest.mark.parametrize("name", APART)
def test_other_classes_or_columns_are_refused_everywhere(tutti, name):
    content, fact = APART[name]
    import_tables(tutti, FIRST, content)
    tutti.attempt(job(validation="other.h5"), ranks=2).assert_error("other.h5", fact, "--like train.h5")
    tutti.attempt(job(train=["train.h5", "other.h5"])).assert_error("other.h5", fact)
    run = tutti.train(job())
    (tutti.folder / "train.h5").unlink()
    tutti("evaluate", run.output, "--data", "other.h5", ranks=2).assert_error("other.h5", fact, "--like")
    result = tutti("predict", run.output, "--data", "other.h5", "--out", "predicted.h5")
    if name == "classes":
        result.assert_done()
    else:
        result.assert_error("other.h5", fact)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (FIRST, "MASS,Span,kind\n1,3,crane\n3,6,heron\n"),
        ("mass,span,kind\n1,2,0\n3,5,2\n", "mass,span,kind\n1,3,1\n"),
        ("mass,span,kind\n1,2,0\n3,5,2\n", "7,3,1\n2,5,0\n"),
    ],
)
def test_files_that_agree_by_themselves_are_taken(tutti, first, second):
    import_tables(tutti, first, second, ("--label", "3"))
    run = tutti.train(job(validation="other.h5"))
    tutti("evaluate", run.output, "--data", "other.h5").assert_done()
    assert "finished" in tutti.train(job(validation="other.h5") | {"output": run.output.name}).result.text


def test_a_run_without_a_record_goes_by_its_training_file_or_its_classes(tutti):
    import_tables(tutti, FIRST, APART["classes"][0])
    run = tutti.train(job())
    document = run.run_file
    del document["data"]["imported"]
    (run.output / "run.yaml").write_text(yaml.safe_dump(document, sort_keys=False))
    tutti("evaluate", run.output, "--data", "other.h5").assert_error("heron", "--like train.h5")
    (tutti.folder / "train.h5").rename(tutti.folder / "moved.h5")
    tutti("evaluate", run.output, "--data", "other.h5").assert_error("heron", "data.target.classes")
    tutti("evaluate", run.output, "--data", "moved.h5").assert_done()


def test_targets_keep_their_order_but_may_be_renamed_with_like(tutti):
    import_tables(tutti, "x,a,b\n1,2,3\n4,5,7\n", "x,b,a\n1,3,5\n", ("--target", "2:3"))
    config = job(y="targets", model=[{"linear": {"units": 2}}], loss="mse", validation="other.h5")
    tutti.attempt(config).assert_error("other.h5", "columns")
    tutti.write("other.csv", "x,c,d\n1,3,5\n")
    imported(tutti, "csv", "other.csv", "--like", "train.h5", "--target", "c,d", out="other.h5")
    tutti.train(config)


def test_another_vocabulary_is_refused(tutti):
    for name, text in (("train", "ebb ebb tide "), ("other", "tide tide ebb ")):
        tutti.write(f"{name}.txt", text * 4)
        imported(tutti, "text", f"{name}.txt", "--tokens", "words", "--context", 2, out=f"{name}.h5")
    model = [{"embedding": {"rows": 4, "width": 2}}, {"linear": {"units": 4}}]
    tutti.attempt(job("tokens", "next", model, validation="other.h5")).assert_error("other.h5", "vocabulary")
    run = tutti.train(job("tokens", "next", model))
    tutti("predict", run.output, "--data", "other.h5", "--out", "predicted.h5").assert_error("vocabulary")
    imported(tutti, "text", "other.txt", "--like", "train.h5", out="other.h5")
    tutti("evaluate", run.output, "--data", "other.h5").assert_done()


def test_another_depth_of_pixels_is_refused(tutti):
    for name, dtype in (("train", np.uint8), ("other", np.uint16)):
        (tutti.folder / name / "a").mkdir(parents=True)
        Image.fromarray(np.ones((2, 2), dtype)).save(tutti.folder / name / "a" / "1.png")
        imported(tutti, "images", name, out=f"{name}.h5")
    tutti.attempt(job("images", validation="other.h5")).assert_error("uint16", "uint8")

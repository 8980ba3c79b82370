"""`tutti import csv` stores categorical columns one-hot."""

import numpy as np
import pytest

from imports import assert_refused, imported, section

TRAIN = "mass,port,deck,fate\n" + "1.5,Cork,3,a\n2.5,Århus,1,b\n3.5,,3.0,a\n4.5,Cork,10,b\n" * 2
NAMES = ["mass", "port=", "port=Cork", "port=Århus", "deck=1", "deck=3", "deck=10"]


def import_training(tutti, table=TRAIN, *flags):
    tutti.write("train.csv", table)
    return imported(tutti, "csv", "train.csv", "--label", "4", "--categorical", "3", *flags, out="train.h5")


def test_words_are_found_and_numbers_are_named(tutti):
    got = import_training(tutti)
    assert got["feature_names"] == NAMES
    rows = [[1.5, 0, 1, 0, 0, 1, 0], [2.5, 0, 0, 1, 1, 0, 0], [3.5, 1, 0, 0, 0, 1, 0], [4.5, 0, 1, 0, 0, 0, 1]]
    np.testing.assert_array_equal(got["features"], rows * 2)
    assert section(tutti("inspect", "train.h5"))["input"]["dataset"] == "features"


def test_spellings_that_look_alike_get_a_note(tutti):
    tutti.write("a.csv", TRAIN.replace("Cork", "CORK", 1))
    assert "spelling" in tutti("import", "csv", "a.csv", "--label", "fate", "--out", "a.h5").assert_done().text


def test_like_keeps_the_columns_and_zeros_an_unknown_category(tutti):
    import_training(tutti)
    tutti.write("test.csv", "Deck,port,mass\n10,Oslo,7\n1,Århus,8\n")
    result = tutti("import", "csv", "test.csv", "--like", "train.h5", "--out", "noted.h5").assert_done()
    assert "'Oslo'" in result.text
    got = imported(tutti, "csv", "test.csv", "--like", "train.h5")
    np.testing.assert_array_equal(got["features"], [[7, 0, 0, 0, 0, 0, 1], [8, 0, 0, 1, 1, 0, 0]])


def test_categories_outlast_another_programs_spelling(tutti):
    codes = ["90210", "01234", "True", "3.1", "3.10", "1", '"1,000"']
    saved_again = ["90210.0", "1234", "TRUE", *codes[3:]]
    for name, cells in (("train.csv", codes), ("test.csv", saved_again)):
        tutti.write(name, "x,code,y\n" + "".join(f"{row},{cell},{row % 2}\n" for row, cell in enumerate(cells)))
    got = imported(tutti, "csv", "train.csv", "--label", "y", "--categorical", "code", out="train.h5")["features"]
    assert got.shape == (7, 8)
    np.testing.assert_array_equal(imported(tutti, "csv", "test.csv", "--like", "train.h5")["features"], got)


@pytest.mark.parametrize("has_header", [True, False])
def test_files_with_other_categories_do_not_train_together(tutti, has_header):
    table = TRAIN if has_header else TRAIN.split("\n", 1)[1]
    import_training(tutti, table)
    tutti.write("test.csv", table.replace("Cork", "Cobh"))
    imported(tutti, "csv", "test.csv", "--label", "4", "--categorical", "3", out="apart.h5")
    imported(tutti, "csv", "test.csv", "--like", "train.h5", out="alike.h5")
    data = {"train": "train.h5", "input": {"dataset": "features"}, "target": {"dataset": "labels"}, "batch_size": 4}
    job = {"model": [{"linear": {"units": 2}}], "loss": "cross_entropy", "optimizer": {"type": "sgd", "lr": 0.1}}
    job["train"] = {"epochs": 1}
    tutti.attempt(job | {"data": data | {"validation": "apart.h5"}}).assert_error("apart.h5", "--like")
    tutti.attempt(job | {"data": data | {"validation": "alike.h5"}}).assert_done()


@pytest.mark.parametrize(
    "cells",
    [["Ann", "Bob", "Cy", "Di"], ["12 kg", "12 kg"] * 2, ["low", "low", "low", "3"]],
    ids=["ids", "units", "mix"],
)
def test_other_text_needs_the_flag(tutti, cells):
    tutti.write("a.csv", "x,odd,y\n" + "".join(f"{row},{cell},{row % 2}\n" for row, cell in enumerate(cells)))
    assert_refused(tutti, ["csv", "a.csv", "--label", "y"], "odd", "--categorical")
    got = imported(tutti, "csv", "a.csv", "--label", "y", "--categorical", "odd")
    assert got["features"].shape == (4, 1 + len(set(cells)))

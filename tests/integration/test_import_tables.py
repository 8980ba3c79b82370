"""A table loses no row and no digit, whichever program wrote it, and nothing but its samples becomes one."""

import io

import numpy as np
import pytest

from imports import assert_refused, imported

NAMES = ["mass", "span", "beak", "kind"]
VALUES = np.random.default_rng(0).integers(10, 100, (12, 3)) / 4
KINDS = np.arange(12) % 3
BIRDS = np.array(["crane", "heron", "plover"])[KINDS].tolist()
ROWS = [[*values, bird] for values, bird in zip(VALUES.tolist(), BIRDS, strict=True)]


def table(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def from_r(separator, quote='"', names=range(1, 13)):
    rows = [NAMES, *([str(name), *row] for name, row in zip(names, ROWS, strict=True))]
    return table([[quote + cell + quote if isinstance(cell, str) else cell for cell in row] for row in rows], separator)


def from_numpy(delimiter, above="", **options):
    file = io.StringIO()
    np.savetxt(file, np.c_[VALUES, KINDS], delimiter=delimiter, header=above + delimiter.join(NAMES), **options)
    return file.getvalue()


WRITTEN = {
    "r": from_r(" "),
    "r-commas": from_r(","),
    "r-tabs-unquoted": from_r("\t", ""),
    "r-commas-unquoted": from_r(",", ""),
    "r-decimal-commas": from_r(";").replace(".", ","),
    "r-subset": from_r(" ", names=range(90, 6, -7)),
    "r-twice": from_r(" ", names="abcdefghijkl").replace('"g"', '"mass" "span" "beak" "kind"\n"g"'),
    "numpy": from_numpy(" "),
    "numpy-commas": from_numpy(","),
    "numpy-title-and-footer": from_numpy("\t", "birds of each kind\n", footer="end of run"),
    "numpy-title-as-wide": from_numpy(" ", "birds of each kind\n"),
    "aligned": table([[f"{cell:>8}" for cell in row] for row in [NAMES, *ROWS]], ""),
    "tabs-and-spaces": table([[f"{a} {b}", f"{c}  {d}"] for a, b, c, d in [NAMES, *ROWS]], "\t"),
    "spaces-and-decimal-commas": table([NAMES, *ROWS], " ").replace(".", ","),
}


@pytest.mark.parametrize("name", WRITTEN)
@pytest.mark.parametrize("by_name", [True, False])
def test_tables_of_other_programs(tutti, name, by_name):
    tutti.write("in.txt", WRITTEN[name])
    data = imported(tutti, "csv", "in.txt", "--label", "kind" if by_name else 5 if name.startswith("r") else 4)
    assert (data["features"].dtype, data["feature_names"]) == (np.float32, NAMES[:3])
    assert (data["features"].tolist(), data["labels"].tolist()) == (VALUES.tolist(), KINDS.tolist())


def test_blanks_in_a_cell_do_not_make_columns(tutti):
    tutti.write("in.tsv", table([["sample id", "x"], *([f"sample {i}", i / 2] for i in range(9))], "\t"))
    assert imported(tutti, "csv", "in.tsv", "--ignore", 1)["feature_names"] == ["x"]
    tutti.write("in.txt", "text\n" + "".join(f"rated {i} stars\n" for i in range(9)))
    assert np.count_nonzero(imported(tutti, "documents", "in.txt", "--text", "text")["tokens"]) == 27


@pytest.mark.parametrize(
    ("numbers", "dtype"),
    [
        ("0.1 -1234.567 1e-30 16777216 0.100000001490116119", np.float32),
        ("1700000000.25 1700000001.25", np.float64),
        ("16777216 16777217", np.float64),
        ("47.3769001 47.3769002", np.float64),
        ("1e-50 2e-50", np.float64),
        ("1e39 1", np.float64),
    ],
)
def test_numbers_keep_their_digits(tutti, numbers, dtype):
    cells = ["0.5"] * 1500 + numbers.split()
    tutti.write("in.csv", table([["x", "y"], *([cell, 1] for cell in cells)]))
    tutti.write("small.csv", "x,y\n1,2\n")
    imported(tutti, "csv", "small.csv", "--target", "y", out="small.h5")
    for flags, name in (
        (["--target", "y"], "features"),
        (["--target", "x"], "targets"),
        (["--like", "small.h5"], "features"),
    ):
        data = imported(tutti, "csv", "in.csv", *flags)
        assert data[name].dtype == dtype
        assert np.array_equal(data[name][:, 0], np.array(cells, float).astype(dtype))
        assert data["targets" if name == "features" else "features"].dtype == np.float32


def test_a_type_that_is_asked_for_holds(tutti):
    tutti.write("in.csv", "x\n1700000000000000001\n")
    assert imported(tutti, "csv", "in.csv", "--type", "float64")["features"].tolist() == [[1.7e18]]
    assert imported(tutti, "csv", "in.csv", "--type", "float32")["features"].dtype == np.float32


@pytest.mark.parametrize("separator", ["\t", ",", ";"])
@pytest.mark.parametrize("between", [0, 1, 100])
def test_stray_quotes_swallow_no_rows(tutti, separator, between):
    rows = [['"Best film', "pos"], *[["dull", "neg"]] * between, ['I rate it 5"', "neg"], ["ok", "pos"]]
    tutti.write("in.txt", table([["text", "label"], *rows], separator))
    words = ["documents", "in.txt", "--text", "text", "--label", "label"]
    assert_refused(tutti, words, "line 2", "column 1", "--no-quotes", "--quotes")
    assert len(imported(tutti, *words, "--no-quotes")["labels"]) == len(rows)
    assert len(imported(tutti, *words, "--quotes")["labels"]) == 2


@pytest.mark.parametrize("cells", [["Well, yes\nand no"], ["a,b\nc", "so, so"], ["red,\n" * 6 + "blue", "one\ntwo"]])
def test_lines_of_prose_stay_one_cell(tutti, cells):
    tutti.write("in.csv", table([["text", "label"], *([f'"{cell}"', "a"] for cell in cells)]))
    assert len(imported(tutti, "documents", "in.csv", "--text", "text", "--label", "label")["labels"]) == len(cells)


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("a,b\n,\n1,2\n\n,\n3,4\n,\n", [[np.nan] * 2, [1, 2], [np.nan] * 2, [3, 4], [np.nan] * 2]),
        (",\n7,2\n3,4\n", [[np.nan] * 2, [7, 2], [3, 4]]),
        ('a\n\n1\n\n\n2\n""\n\n', [[np.nan], [1], [np.nan], [np.nan], [2], [np.nan]]),
    ],
)
def test_empty_rows_are_kept_with_other_gaps(tutti, content, rows):
    tutti.write("in.csv", content)
    assert np.array_equal(imported(tutti, "csv", "in.csv", "--keep-missing")["features"], rows, equal_nan=True)


@pytest.mark.parametrize("mark", ["NA", "N/A", "NaN", "#N/A", "<NA>", "null", "None", "?", "-", "."])
def test_a_missing_label_is_no_class(tutti, mark):
    tutti.write("in.csv", table([["x", "y"], [1, "a"], [2, mark], [3, "b"]]))
    assert_refused(tutti, ["csv", "in.csv", "--label", "y"], "line 3", "column 2", "--class")
    assert_refused(tutti, ["documents", "in.csv", "--text", "x", "--label", "y"], "line 3", "column 2", "--class")
    data = imported(tutti, "csv", "in.csv", "--label", "y", "--keep-missing")
    assert data["classes"] == ["a", "b"]
    assert np.array_equal(data["labels"], [0, np.nan, 1], equal_nan=True)
    assert mark in imported(tutti, "csv", "in.csv", "--label", "y", f"--class={mark}", out="train.h5")["classes"]
    assert mark in imported(tutti, "csv", "in.csv", "--like", "train.h5")["classes"]


@pytest.mark.parametrize("labels", ["mild none", "K Na", "+ -"])
def test_words_that_only_look_like_gaps_are_classes(tutti, labels):
    tutti.write("in.csv", table([["x", "y"], *([1, label] for label in labels.split())]))
    assert imported(tutti, "csv", "in.csv", "--label", "y")["classes"] == labels.split()


@pytest.mark.parametrize("header", ["400,410,420,kind", "2019,2020,2021,kind", "405,532,785,kind", "0,1,2,kind"])
def test_a_header_of_numbers_is_no_sample(tutti, header):
    tutti.write("in.csv", header + "\n" + table(ROWS))
    data = imported(tutti, "csv", "in.csv", "--label", 4)
    assert (data["features"].tolist(), data["feature_names"]) == (VALUES.tolist(), header.split(",")[:3])


@pytest.mark.parametrize("header", ["400,410,420", "1,2,3", "405,532,785", "0.5,1.0,1.5"])
def test_a_header_of_numbers_alone_is_asked_about(tutti, header):
    tutti.write("in.csv", header + "\n" + table(VALUES))
    assert_refused(tutti, ["csv", "in.csv"], "line 1", "--header-line")
    assert imported(tutti, "csv", "in.csv", "--header-line", 1)["features"].tolist() == VALUES.tolist()


def test_random_first_rows_are_samples(tutti):
    generator = np.random.default_rng(1)
    for width in (1, 2, 3, 5, 9) * 4:
        values = np.round(generator.normal(size=(30, width)), 3)
        tutti.write("in.csv", table(values))
        assert np.array_equal(imported(tutti, "csv", "in.csv")["features"], values.astype(np.float32))


@pytest.mark.parametrize("flag", ["--label", "--target"])
@pytest.mark.parametrize("header", [[], [NAMES]])
def test_a_table_to_predict_on_needs_no_labels(tutti, flag, header):
    tutti.write("train.csv", table([*(["kind", *row[:3]] for row in header), *np.c_[KINDS, VALUES]]))
    tutti.write("in.csv", table([*(row[:3] for row in header), *VALUES]))
    imported(tutti, "csv", "train.csv", flag, 1, out="train.h5")
    data = imported(tutti, "csv", "in.csv", "--like", "train.h5")
    assert (sorted(data), data["features"].tolist()) == (["feature_names", "features"], VALUES.tolist())


def test_columns_without_names_are_not_guessed(tutti):
    tutti.write("train.csv", table(np.c_[KINDS, VALUES, KINDS]))
    tutti.write("in.csv", table(np.c_[VALUES, KINDS]))
    imported(tutti, "csv", "train.csv", "--label", 1, "--ignore", 5, out="train.h5")
    assert_refused(tutti, ["csv", "in.csv", "--like", "train.h5"], "4 columns", "no header")


def test_documents_to_predict_on_need_no_labels(tutti):
    tutti.write("train.csv", "text,stars\ngood film,5\nbad,1\n")
    tutti.write("in.csv", "text\nbad\ngood film\n")
    train = imported(tutti, "documents", "train.csv", "--text", "text", "--label", "stars", out="train.h5")
    data = imported(tutti, "documents", "in.csv", "--like", "train.h5")
    assert np.array_equal(data["tokens"], train["tokens"][::-1])
    assert "labels" not in data

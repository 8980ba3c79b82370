"""CSV as people save it gives what a clean file gives, or a message with the line and the column."""

import gzip
import unicodedata

import numpy as np
import pytest

from imports import assert_refused, imported, section

ROWS = [
    ["width", "height", "mass", "kind"],
    ["1.5", "2", "1200.5", "chêne"],
    ["3.25", "-4", "0.125", "ash"],
    ["0.5", "7", "33", "chêne"],
    ["2.5", "7", "3.75", "red fir"],
]
FEATURES = [[float(cell) for cell in row[:3]] for row in ROWS[1:]]


def table(rows=ROWS, separator=",", cell="{}"):
    return "".join(separator.join(cell.format(text) for text in row) + "\n" for row in rows)


CLEAN = table()
GERMAN = table(separator=";").replace(".", ",")
SAVED = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16-tabs": table(separator="\t").replace("\n", "\r\n").encode("utf-16"),
    "utf-16-unmarked": CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "nul-padding": table(cell="{:\0<9}").encode(),
    "windows-1252": CLEAN.encode("cp1252"),
    "macos-accents": CLEAN.replace("ê", unicodedata.normalize("NFD", "ê"), 1),
    "gzip": gzip.compress(CLEAN.encode()),
    "old-mac": CLEAN.replace("\n", "\r"),
    "no-last-line-end": CLEAN.strip(),
    "sep-line": "sep=:\r\n" + table(separator=":"),
    "pipes": table(separator="|"),
    "decimal-commas": GERMAN,
    "thousands-points": GERMAN.replace("1200", "1.200"),
    "thousands-spaces": GERMAN.replace("1200", "1\u00a0200"),
    "thousands-commas": CLEAN.replace("1200.5", '"1,200.5"'),
    "quoted-decimal-commas": table([[text.replace(".", ",") for text in row] for row in ROWS], cell='"{}"'),
    "quotes-and-spaces": table(separator=", ", cell='"{}" '),
    "exponents-and-signs": CLEAN.replace("1.5", "+15E-1").replace("-4", "\u22124.0"),
    "blank-rows": "\n" + CLEAN.replace("ash\n", "ash\n\n  \n,,,\n") + ",,,\n\n",
    "title": "Trees, by kind\n\n" + CLEAN,
    "padded-title": "Trees;;;\nRows:;4;;\n;;;\n" + GERMAN,
    "comments": "# measured, in metres\n#" + CLEAN,
    "group-names": "Size,,Other,\n" + CLEAN,
    "empty-columns": table([["", *row, ""] for row in ROWS]),
    "row-index": table([[str(index - 1) if index else "", *row] for index, row in enumerate(ROWS)]),
    "joined-files": table([*ROWS[:3], ROWS[0], *ROWS[3:]]),
    "capitals": table([[name.upper() + " " for name in ROWS[0]], *ROWS[1:]]),
}


def assert_trees(data):
    assert data["features"].dtype == np.float32
    assert data["features"].tolist() == FEATURES
    assert (data["labels"].tolist(), data["classes"]) == ([1, 0, 1, 2], ["ash", "chêne", "red fir"])


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it(tutti, name):
    tutti.write("in.csv", SAVED[name])
    assert_trees(imported(tutti, "csv", "in.csv", "--label", "kind"))


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        (CLEAN, ""),
        ("Trees,,,\n" + CLEAN, ""),
        (table(ROWS[1:]), ""),
        (GERMAN.split("\n", 1)[1], ""),
        ("# w h m k\n" + table(ROWS[1:], " \t ").replace("red fir", '"red fir"'), ""),
        (table([ROWS[0], ["m", "m", "kg", "-"], *ROWS[1:]]), "--data-line 3"),
        ('"Trees" of 2024\n' + table([["10", "20", "30", "40"], *ROWS[1:]]), "--header-line 2"),
        (CLEAN.encode("mac-roman"), "--encoding macintosh"),
    ],
)
def test_columns_by_number(tutti, content, flags):
    tutti.write("in.csv", content)
    assert_trees(imported(tutti, "csv", "in.csv", "--label", 4, *flags.split()))


def test_many_blocks_and_chunks_are_read_exactly(tutti):
    values = np.random.default_rng(0).normal(size=(12_000, 5)) * 10.0 ** np.arange(-4, 6, 2)
    tutti.write("in.csv", "a,b,c,d,e\r\n" + table(values.tolist(), cell='"{!r}"').replace("\n", "\r\n"))
    data = imported(tutti, "csv", "in.csv", "--target", "e,a", "--type", "float64", "--compress")
    assert np.array_equal(data["features"], values[:, 1:4])
    assert np.array_equal(data["targets"], values[:, [4, 0]])
    assert (data["feature_names"], data["target_names"]) == (["b", "c", "d"], ["e", "a"])


def test_choosing_columns_and_keeping_gaps(tutti):
    tutti.write("in.csv", "id,a,b,c,note,y\nx1,TRUE,,3,hi,1\nx2,false,NA,6,ho,2\n")
    for choice in (["--ignore", "id", "--ignore", "5"], ["--features", "a:c"]):
        data = imported(tutti, "csv", "in.csv", "--target", "y", "--keep-missing", *choice)
        assert np.array_equal(data["features"], [[1, np.nan, 3], [0, np.nan, 6]], equal_nan=True)
    result = tutti("import", "csv", "in.csv", "--target", "y", "--keep-missing", *choice, "--out", "other.h5")
    assert section(result)["input"]["fill"] == "mean"
    assert section(result)["target"] == {"dataset": "targets", "mean": "auto", "std": "auto"}


@pytest.mark.parametrize(
    ("labels", "numbers", "classes"),
    [("3 1.0 3e0", [3, 1, 3], "0 1 2 3"), ("1 -1 1", [1, 0, 1], "-1 1"), ("g10 g9 g10", [1, 0, 1], "g9 g10")],
)
def test_classes_are_numbered_by_name(tutti, labels, numbers, classes):
    tutti.write("in.csv", table([["x", "y"], *(["0.5", label] for label in labels.split())]))
    data = imported(tutti, "csv", "in.csv", "--label", "y")
    assert (data["labels"].tolist(), data["classes"]) == (numbers, classes.split())


def test_a_validation_file_keeps_columns_and_classes(tutti):
    tutti.write("train.csv", CLEAN)
    tutti.write("test.csv", "kind;extra;mass;height;width\nred fir;x;3,75;7;2,5\n")
    train = imported(tutti, "csv", "train.csv", "--label", "kind", out="train.h5")
    test = imported(tutti, "csv", "test.csv", "--like", "train.h5")
    assert (test["features"].tolist(), test["labels"].tolist()) == (FEATURES[3:], [2])
    assert test["classes"] == train["classes"]
    tutti.write("test.csv", CLEAN.replace("ash", "elm"))
    assert_refused(tutti, ["csv", "test.csv", "--like", "train.h5"], "line 3", "column 4", "elm")
    tutti.write("test.csv", CLEAN.replace("mass", "age"))
    assert_refused(tutti, ["csv", "test.csv", "--like", "train.h5"], "mass")


@pytest.mark.parametrize(
    ("content", "fact"),
    [
        (CLEAN.replace("chêne", "Ash", 1), "'Ash'"),
        (CLEAN.replace("chêne", "\uff41sh", 1), "spelling"),
        (CLEAN + "7.75,12,1237,Total\n", "sums"),
        (CLEAN.replace("33", "16777217"), "16777217"),
    ],
)
def test_what_may_be_a_mistake_gets_a_note(tutti, content, fact):
    tutti.write("in.csv", content)
    assert fact in tutti("import", "csv", "in.csv", "--label", "kind", "--out", "new.h5").assert_done().stderr


@pytest.mark.parametrize(("mark", "value"), [("point", 1.25), ("comma", 1250)])
def test_the_decimal_mark_can_be_given(tutti, mark, value):
    tutti.write("in.csv", "x;kind\n1.250;a\n")
    assert imported(tutti, "csv", "in.csv", "--label", "kind", "--decimal", mark)["features"].tolist() == [[value]]


BAD = {
    "empty-cell": (CLEAN.replace("-4", ""), ["line 3", "column 2", "height", "empty", "--keep-missing"]),
    "empty-label": (CLEAN.replace("ash", ""), ["line 3", "column 4", "empty"]),
    "empty-first-row": (CLEAN.replace("1.5,2,1200.5", ",,"), ["line 2", "column 1", "empty"]),
    "late-word": (CLEAN + table(ROWS[1:]) * 300 + "1,2,n/a,ash\n", ["line 1206", "column 3", "n/a"]),
    "infinity": (CLEAN.replace("33", "inf"), ["line 4", "column 3", "inf"]),
    "beyond-float64": (CLEAN.replace("33", "1700000000000000001"), ["line 4", "column 3", "--type float64"]),
    "after-a-cell-of-two-lines": ('kind,x\n"a\nb",1\n"c\nd",5%\ne,1\n', ["line 5", "column 2"]),
    "escape-codes": (CLEAN.replace("33", "\x1b[2J"), ["line 4", r"\x1b[2J"]),
    "units": (table([ROWS[0], ["m", "m", "kg", "-"], *ROWS[1:]]), ["line 2", "column 1", "--data-line"]),
    "short-row": (CLEAN.replace("-4,", ""), ["line 3", "column 4", "cell 3"]),
    "long-row": (CLEAN.replace("0.125", "0,125"), ["line 3", "column 5", "cell 5"]),
    "open-quote": (CLEAN.replace("ash", '"ash'), ["line 3", "column 4", "quote"]),
    "comma-either-way": ('x,kind\n2,a\n"1,250",b\n', ["line 3", "column 1", "--decimal"]),
    "point-either-way": ("x;kind\n2;a\n1.250;b\n", ["line 3", "column 1", "--decimal"]),
    "both-marks": (GERMAN.replace("3,25", "3.25"), ["line 3", "column 1", "line 2"]),
    "repeated-name": (CLEAN.replace("mass", "kind"), ["line 1", "column 3", "column 4"]),
    "no-such-column": (CLEAN.replace("kind", "sort"), ["kind", "sort"]),
    "header-alone": (table(ROWS[:1]), ["in.csv", "no rows"]),
    "nothing": ("", ["in.csv", "no rows"]),
    "spreadsheet": (b"PK\3\4\x14\0", ["in.csv", "spreadsheet"]),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_input(tutti, name):
    content, facts = BAD[name]
    tutti.write("in.csv", content)
    assert_refused(tutti, ["csv", "in.csv", "--label", "kind"], *facts)


@pytest.mark.parametrize("content", ["0,1,2\n5,6,7\n8,9,4\n", "x\n1,5\n2,5\n", "a,b\nr1,1,2\nr1,3,4\n"])
def test_a_line_that_may_be_a_header_is_not_guessed(tutti, content):
    tutti.write("in.csv", content)
    assert_refused(tutti, ["csv", "in.csv"], "line 1", "--header-line")

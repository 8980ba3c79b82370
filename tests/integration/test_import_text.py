"""`tutti import text` and `tutti import documents`."""

import gzip
import unicodedata

import numpy as np
import pytest

from imports import assert_refused, imported, section, stored

STORY = "The cat sat.\nThe café isn't the <unk> 'cat' 猫犬\n"
WORDS = "the cat sat . <eol> the café isn't the <unk> ' cat ' 猫 犬 <eol>"


def decoded(data, name="tokens"):
    return [[data["vocabulary"][token] for token in row] for row in data[name]]


def words_of(tutti, *words):
    data = imported(tutti, "text", *words, "--context", 1)
    return " ".join(data["vocabulary"][token] for token in [*data["tokens"][:, 0], data["next"][-1, 0]])


@pytest.mark.parametrize("context", [1, 64, 100_000])
def test_bytes_are_cut_into_rows_with_their_successors(tutti, context):
    text = np.random.default_rng(0).integers(0, 256, 600_001, np.uint8)
    tutti.write("corpus/part-9", text[:70_000].tobytes())
    tutti.write("corpus/part-10.gz", gzip.compress(text[70_000:500_000].tobytes(), 1))
    tutti.write("corpus/.DS_Store", "litter")
    tutti.write("end.txt", text[500_000:].tobytes())
    data = imported(tutti, "text", "corpus", "end.txt", "--context", context, "--binary")
    end = 600_000 // context * context
    assert data["tokens"].dtype == np.uint8
    assert np.array_equal(data["tokens"], text[:end].reshape(-1, context))
    assert np.array_equal(data["next"], text[1 : end + 1].reshape(-1, context))


BINARY = {
    "noise": np.random.default_rng(0).bytes(5000),
    "floats": np.ones(500, np.float32).tobytes(),
    "shorts": np.arange(500, dtype=np.int16).tobytes(),
    "zeros": bytes(500),
    "after-a-text-header": b"SIMPLE = T".ljust(5760) + np.linspace(0, 1, 500).tobytes(),
    "pdf": b"%PDF-1.4\n" + b"1 0 obj\n" * 50,
}


@pytest.mark.parametrize("name", BINARY)
def test_a_binary_file_is_not_text(tutti, name):
    tutti.write("corpus/a/story.txt", STORY)
    tutti.write("corpus/a/data", BINARY[name])
    for words in ("text corpus --context 4", "text corpus --context 4 --tokens words", "documents corpus"):
        assert_refused(tutti, words.split(), "corpus/a/data", "not text")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-32", "gbk"])
def test_bytes_may_be_text_in_any_encoding(tutti, encoding):
    content = STORY.encode(encoding)
    tutti.write("story.txt", content)
    assert imported(tutti, "text", "story.txt", "--context", 1)["tokens"].tobytes() == content[:-1]


@pytest.mark.parametrize("command", ["text", "documents"])
@pytest.mark.parametrize("out", ["books/a/one.txt", "books/.notes", "alias/a/one.txt", "linked.txt", "hard.txt"])
def test_no_input_is_replaced(tutti, command, out):
    for name in ("books/a/one.txt", "books/a/two.txt", "books/.notes", "linked.txt"):
        tutti.write(name, STORY * 9)
    (tutti.folder / "alias").symlink_to("books")
    (tutti.folder / "books/a/three.txt").symlink_to("../../linked.txt")
    (tutti.folder / "hard.txt").hardlink_to(tutti.folder / "books/a/two.txt")
    tutti("import", command, "books", "--out", out, "--overwrite").assert_error(out, "inputs")
    assert (tutti.folder / out).read_text("utf-8") == STORY * 9


def test_an_earlier_import_in_an_input_folder_is_replaced(tutti):
    tutti.write("books/one.txt", STORY * 9)
    first, second = (imported(tutti, "text", "books", out="books/all.h5") for _ in range(2))
    assert np.array_equal(first["tokens"], second["tokens"])


def test_the_section_names_the_datasets_of_a_language_model(tutti):
    tutti.write("story.txt", STORY)
    result = tutti("import", "text", "story.txt", "--context", 4, "--out", "new.h5")
    data = section(result)
    assert (data["train"], data["input"], data["target"]) == ("new.h5", {"dataset": "tokens"}, {"dataset": "next"})
    assert "256 rows" in result.stdout


SAVED = {
    "utf-8": STORY.encode(),
    "bom-crlf": STORY.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": STORY.encode("utf-16"),
    "macos-accents": unicodedata.normalize("NFD", STORY).encode(),
    "curly-apostrophes": STORY.replace("'", "\u2019").encode(),
}


@pytest.mark.parametrize("name", SAVED)
def test_words_do_not_depend_on_how_the_file_was_saved(tutti, name):
    tutti.write("story.txt", SAVED[name])
    assert words_of(tutti, "story.txt", "--tokens", "words") == WORDS


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_words_and_characters_may_straddle_blocks(tutti, encoding):
    tutti.write("long.txt", ("żółć 🙂 a<b\r\n" * 20_000).encode(encoding))
    assert words_of(tutti, "long.txt", "--tokens", "words").split() == ["żółć", "🙂", "a", "<", "b", "<eol>"] * 20_000


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("blanks", [0, 2**16 - 2, 2**16 - 1, 200_000])
def test_the_first_character_past_ascii_may_come_anywhere(tutti, encoding, blanks):
    tutti.write("late.txt", (" " * blanks + "€ crème año").encode(encoding))
    assert words_of(tutti, "late.txt", "--tokens", "words").split()[:3] == ["€", "crème", "año"]


@pytest.mark.parametrize(
    ("flags", "vocabulary"),
    [([], "b a c"), (["--min-count", 2], "b a"), (["--vocabulary-size", 3], "b"), (["--keep-case"], "a b B c")],
)
def test_the_vocabulary_starts_with_the_commonest(tutti, flags, vocabulary):
    tutti.write("train.txt", "c b a B a b")
    data = imported(tutti, "text", "train.txt", "--tokens", "words", "--context", 2, *flags)
    assert data["vocabulary"] == ["<pad>", "<unk>", *vocabulary.split()]


def test_a_validation_file_takes_the_vocabulary_and_the_context(tutti):
    tutti.write("train.txt", "c b a B a b")
    tutti.write("test.txt", "c new B a c c c")
    train = imported(tutti, "text", "train.txt", "--tokens", "words", "--keep-case", "--context", 3, out="train.h5")
    test = imported(tutti, "text", "test.txt", "--like", "train.h5")
    assert test["vocabulary"] == train["vocabulary"]
    assert decoded(test) == [["c", "<unk>", "B"], ["a", "c", "c"]]


def test_documents_from_folders_and_from_a_table_agree(tutti):
    documents = [("bad", 'Dull, "dull"\nand far too long'), ("good", "Fine café"), ("good", "Fine!")]
    for index, (label, text) in enumerate(documents):
        tutti.write(f"reviews/{label}/{index}.txt", text.encode("cp1252"))
    tutti.write("reviews/good/.DS_Store", b"\0\0\0\1Bud1")
    tutti.write("reviews/README", "not a review")
    rows = [f'{label},"' + text.replace('"', '""') + '"\n' for label, text in documents]
    tutti.write("reviews.csv", "Verdict,Review\n" + "".join(rows))
    table = ["reviews.csv", "--text", "review", "--label", "verdict"]
    for source in (["reviews"], table):
        data = imported(tutti, "documents", *source, "--length", 3)
        assert decoded(data) == [["dull", ",", '"'], ["fine", "café", "<pad>"], ["fine", "!", "<pad>"]]
        assert (data["labels"].tolist(), data["classes"]) == ([0, 1, 1], ["bad", "good"])
    data = imported(tutti, "documents", *table, "--length", 6, "--tokens", "bytes")
    assert [row.tobytes() for row in data["tokens"]] == [b"Dull, ", b"Fine c", b"Fine!\0"]


def test_validation_documents_keep_columns_classes_and_words(tutti):
    tutti.write("train.tsv", 'text\tlabel\n"Hi" you\tb\nbye\ta\n')
    tutti.write("test.csv", "label,text\nb,you there\n")
    flags = ["train.tsv", "--text", "text", "--label", "label", "--length", 2]
    assert_refused(tutti, ["documents", *flags], "line 2", "column 1", "--no-quotes")
    result = tutti("import", "documents", *flags, "--no-quotes", "--out", "train.h5")
    assert section(result)["target"] == {"dataset": "labels"}
    result = tutti("import", "documents", "test.csv", "--like", "train.h5", "--out", "new.h5").assert_done()
    assert "  validation: new.h5\n" in result.stdout
    assert (decoded(stored(tutti)), stored(tutti)["labels"].tolist()) == ([["you", "<unk>"]], [1])


@pytest.mark.parametrize(
    ("content", "words", "facts"),
    [
        ("short", "text in.txt", ["in.txt", "129", "--context"]),
        ("", "text in.txt --tokens words", ["in.txt"]),
        ("a b c", "text absent.txt", ["absent.txt"]),
        ("a b c", "text in.txt --keep-case", ["--tokens words"]),
        ("a b c", "text in.txt --encoding klingon", ["klingon"]),
        ("a b c", "text in.txt --like in.txt", ["in.txt"]),
        (b"caf\xc3\xa9\n\ncaf\xe9 au lait", "text in.txt --tokens words", ["line 3", "--encoding"]),
        (b"caf\xc3\xa9\n\xf4\x90\x80\x80\n", "text in.txt --tokens words", ["line 2", "--encoding"]),
        ("t,l\nhi,a\n,b\n", "documents in.txt --text t --label l", ["line 3", "column 1", "empty"]),
        ("t,l\nhi,a\n", "documents in.txt", ["--text"]),
    ],
)
def test_bad_input(tutti, content, words, facts):
    tutti.write("in.txt", content)
    assert_refused(tutti, words.split(), *facts)

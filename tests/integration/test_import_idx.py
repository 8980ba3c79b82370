"""`tutti import idx` copies values exactly, or leaves nothing."""

import gzip
import struct

import numpy as np
import pytest

from imports import stored

TYPE_CODES = {"u1": 0x08, "i1": 0x09, "i2": 0x0B, "i4": 0x0C, "f4": 0x0D, "f8": 0x0E}
IMPORT = ("import", "idx", "--images", "pictures.idx", "--out", "new.h5")
WITH_LABELS = (*IMPORT, "--labels", "classes.idx")


def values(dtype, shape=(23, 4, 3)):
    random = np.random.default_rng(0)
    if dtype.startswith("f"):
        return random.normal(size=shape).astype(dtype)
    return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def header(code, *shape):
    return struct.pack(f">HBB{len(shape)}I", 0, code, len(shape), *shape)


def idx(array):
    return header(TYPE_CODES[array.dtype.str[1:]], *array.shape) + array.astype(array.dtype.newbyteorder(">")).tobytes()


def files(tutti):
    return sorted(path.name for path in tutti.folder.iterdir())


IMAGES, LABELS = idx(values("u1")), idx(values("u1", (23,)))
ZIPPED = gzip.compress(IMAGES)
BAD = {
    "empty": (b"", LABELS, ["pictures.idx"]),
    "wrong-magic": (b"\x89PNG" + IMAGES[4:], LABELS, ["pictures.idx"]),
    "unknown-type": (header(0x0A, 23, 4, 3) + IMAGES[16:], LABELS, ["pictures.idx"]),
    "no-axes": (header(0x08) + b"\x01", LABELS, ["pictures.idx"]),
    "cut-in-the-header": (IMAGES[:10], LABELS, ["pictures.idx"]),
    "cut-in-the-values": (IMAGES[:-1], LABELS, ["pictures.idx"]),
    "cut-gzip": (ZIPPED[: len(ZIPPED) // 2], LABELS, ["pictures.idx"]),
    "wrong-gzip-checksum": (ZIPPED[:-8] + bytes(4) + ZIPPED[-4:], LABELS, ["pictures.idx"]),
    "huge-sizes": (header(0x0E, 23, *[2**32 - 1] * 3) + IMAGES[16:], LABELS, ["pictures.idx"]),
    "cut-labels": (IMAGES, LABELS[:-1], ["classes.idx"]),
    "unequal-counts": (IMAGES, idx(values("u1", (22,))), ["classes.idx", "23", "22"]),
}


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
@pytest.mark.parametrize("dtype", TYPE_CODES)
def test_every_type_is_copied_exactly(tutti, dtype, pack):
    expected = {"images": values(dtype), "labels": values(dtype, (23,))}
    tutti.write("pictures.idx", pack(idx(expected["images"])))
    tutti.write("classes.idx", pack(idx(expected["labels"])))
    tutti(*WITH_LABELS).assert_done()
    got = stored(tutti)
    assert got.keys() == expected.keys()
    for name, array in expected.items():
        assert got[name].dtype.str[1:] == dtype
        assert np.array_equal(got[name], array)
    assert files(tutti) == ["classes.idx", "new.h5", "pictures.idx"]


def test_a_file_of_many_megabytes_without_labels(tutti):
    images = values("i2", (12_001, 28, 28))
    tutti.write("pictures.idx", gzip.compress(idx(images), compresslevel=0))
    tutti(*IMPORT).assert_done()
    got = stored(tutti)
    assert got.keys() == {"images"}
    assert np.array_equal(got["images"], images)


@pytest.mark.parametrize("name", BAD)
def test_bad_input_leaves_no_output(tutti, name):
    images, labels, facts = BAD[name]
    tutti.write("pictures.idx", images)
    tutti.write("classes.idx", labels)
    tutti(*WITH_LABELS).assert_error(*facts)
    assert files(tutti) == ["classes.idx", "pictures.idx"]


def test_a_missing_input(tutti):
    tutti(*IMPORT).assert_error("pictures.idx")
    assert files(tutti) == []


def test_an_existing_output_is_replaced_only_on_request_and_on_success(tutti):
    tutti.write("new.h5", "precious")
    tutti.write("pictures.idx", IMAGES[:-1])
    tutti(*IMPORT, "--overwrite").assert_error("pictures.idx")
    tutti.write("pictures.idx", IMAGES)
    tutti(*IMPORT).assert_error("new.h5", "--overwrite")
    assert (tutti.folder / "new.h5").read_bytes() == b"precious"
    tutti(*IMPORT, "--overwrite").assert_done()
    assert np.array_equal(stored(tutti)["images"], values("u1"))

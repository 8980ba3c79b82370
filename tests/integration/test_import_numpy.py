"""`tutti import numpy` copies arrays exactly, and what holds for the output of every importer."""

import contextlib
import io
import os
import signal
import time
import zipfile

import h5py
import numpy as np
import pytest

from harness import command
from imports import assert_refused, imported, section

TYPES = ["?", "u1", "i1", "<u2", ">i2", ">u4", "<i4", "<u8", ">i8", "<f2", ">f2", ">f4", "<f8"]


def values(dtype, shape=(7, 3, 4)):
    random = np.random.default_rng(0)
    if "f" in dtype or dtype == "?":
        return (random.normal(size=shape) * random.integers(0, 2, shape)).astype(dtype)
    return np.frombuffer(random.bytes(int(np.prod(shape)) * np.dtype(dtype).itemsize), dtype).reshape(shape)


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version, allow_pickle=True)
    return file.getvalue()


def npz(members, compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("zip64", [False, True])
def test_every_type_and_order(tutti, monkeypatch, compression, zip64):
    if zip64:
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1)
    arrays = {f"{order}{dtype}": np.array(values(dtype), order=order) for dtype in TYPES for order in "CF"}
    members = {f"{name}.npy": npy(array, (1 + len(name) % 3, 0)) for name, array in arrays.items()}
    tutti.write("in.npz", npz(members, compression))
    data = imported(tutti, "numpy", "in.npz")
    assert data.keys() == arrays.keys()
    for name, array in arrays.items():
        assert np.array_equal(data[name], array), name
        assert data[name].dtype == ("u1" if array.dtype == bool else array.dtype.newbyteorder("<"))


@pytest.mark.parametrize("shape", [(9000, 25, 40), (9, 1000, 1000)])
def test_fortran_order_in_several_bands(tutti, shape):
    array = values("<u4", shape[::-1]).T
    tutti.write("big.npy", npy(array))
    assert np.array_equal(imported(tutti, "numpy", "big.npy")["big"], array)


def test_files_give_their_names_and_text_stays_text(tutti):
    names = ["ash", "chêne", "樫"] * 2
    tutti.write("x.npy", npy(values("<f4", (6, 5))))
    np.savez(tutti.folder / "rest.npz", y=np.array(names, ">U5"), raw=np.array([b"a", b"bc"]), version=3)
    data = imported(tutti, "numpy", "x.npy", "rest.npz")
    assert (sorted(data), data["y"], data["raw"]) == (["raw", "x", "y"], names, ["a", "bc"])
    found = section(tutti("import", "npz", "x.npy", "rest.npz", "--array", "x", "--array", "y", "--out", "two.h5"))
    assert (found["input"]["dataset"], found["target"]["dataset"]) == ("x", "y")


GOOD = npy(values("<f4"))
PICKLED = npy(np.array([{}, []], object))
BAD = {
    "pickled": (PICKLED, ["pickled"]),
    "pickled-member": (npz({"x.npy": GOOD, "meta.npy": PICKLED}), ["meta.npy", "pickled", "--array"]),
    "structured": (npy(np.zeros(3, [("a", "f4")])), ["structured"]),
    "complex": (npy(np.zeros(3, "c8")), ["c8"]),
    "one-value": (npy(np.array(3)), ["single value"]),
    "no-samples": (npy(np.zeros((0, 3))), ["empty"]),
    "other-format": (b"1,2,3\n4,5,6\n", ["np.save"]),
    "cut-short": (GOOD[:-1], ["cut short"]),
    "two-arrays": (GOOD + GOOD, ["more data"]),
    "bad-header": (GOOD.replace(b"shape", b"shope"), ["header"]),
    "huge": (GOOD.replace(b"(7, 3, 4), }" + b" " * 11, b"(7, 3, 400000000000), }"), ["limit"]),
    "cut-archive": (npz({"x.npy": GOOD})[:-30], ["damaged"]),
    "wrong-checksum": (npz({"x.npy": GOOD}).replace(GOOD[-40:], bytes(range(40))), ["x.npy", "damaged"]),
    "clashing-names": (npz({"x.npy": GOOD, "x/y.npy": GOOD}), ["x/y.npy"]),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_input(tutti, name):
    content, facts = BAD[name]
    tutti.write("in.npy", content)
    assert_refused(tutti, ["numpy", "in.npy"], "in.npy", *facts)


def test_chunks_hold_whole_samples_and_the_file_repeats(tutti):
    tutti.write("x.npy", npy(values("u1", (1000, 32, 32))))
    for name in ("a.h5", "b.h5"):
        imported(tutti, "numpy", "x.npy", "--compress", out=name)
    with h5py.File(tutti.folder / "a.h5") as file:
        assert (file["x"].chunks, file["x"].compression) == ((256, 32, 32), "gzip")
    assert (tutti.folder / "a.h5").read_bytes() == (tutti.folder / "b.h5").read_bytes()


@contextlib.contextmanager
def halfway(tutti):
    """An import that waits for the rest of its input."""
    os.mkfifo(tutti.folder / "x.npy")
    with tutti.start(command("import", "numpy", "x.npy", "--out", "new.h5")) as process:
        while not list(tutti.folder.glob("*.partial")):
            assert process.poll() is None
            time.sleep(0.01)
        with open(tutti.folder / "x.npy", "wb", buffering=0) as pipe:
            pipe.write(GOOD[:-1])
            yield process, pipe


def test_an_interrupted_import_leaves_nothing(tutti):
    with halfway(tutti) as (process, _):
        process.terminate()
        assert process.wait() == -signal.SIGTERM
    assert [path.name for path in tutti.folder.iterdir()] == ["x.npy"]


def test_a_file_that_appears_meanwhile_is_kept(tutti):
    with halfway(tutti) as (process, pipe):
        tutti.write("new.h5", "precious")
        pipe.write(GOOD[-1:])
        pipe.close()
        tutti.finish(process).assert_error("new.h5")
    assert (tutti.folder / "new.h5").read_text() == "precious"


def test_only_a_terminal_gets_a_bar(tutti):
    tutti.write("x.npy", GOOD)
    words = ("import", "numpy", "x.npy", "--out", "new.h5", "--overwrite")
    assert "\r" not in tutti(*words).assert_done().text
    reader, terminal = os.openpty()
    with tutti.start(command(*words), {"TERM": "xterm"}, stdout=terminal) as process:
        assert tutti.finish(process).status == 0
    screen = os.read(reader, 65536)
    os.close(reader)
    os.close(terminal)
    assert b"#] 100%" in screen

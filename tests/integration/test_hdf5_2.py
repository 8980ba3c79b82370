"""What is new in HDF5 2. A build with an older library must read it too, or say why it cannot."""

import functools
import re
import subprocess

import numpy as np
import pytest

from harness import PROGRAM, ROOT
from previews import attempt_preview, preview

FILE = ROOT / "tests/formats/hdf5-2/latest.h5"
VALUES = np.arange(-8, 24) / 2
REAL, PAIRS = VALUES[:16].reshape(8, 2), VALUES.reshape(8, 2, 2)
E5M2 = (np.arange(0x7B, 0x6B, -1, dtype="u2") << 8).view("f2").reshape(8, 2)
ANY_BUILD = dict.fromkeys(["contiguous", "plain_chunks", "float16", "bfloat16"], REAL) | {"e5m2": E5M2}
NEW_BUILD = dict.fromkeys(["single_chunk", "fixed_array", "extensible_array", "b_tree"], REAL)
NEW_BUILD |= {"complex": PAIRS, "compact_complex": PAIRS}


@functools.cache
def has_hdf5_2():
    return int(re.search(r"HDF5 (\d+)\.", subprocess.check_output([PROGRAM, "devices"], text=True))[1]) >= 2


def data(name):
    return {"train": str(FILE), "fields": {"x": {"dataset": name}}, "batch_size": 4, "shuffle": False}


@pytest.mark.parametrize("name", ANY_BUILD | NEW_BUILD)
def test_it_is_read_or_a_newer_library_is_asked_for(tutti, name):
    if name in ANY_BUILD or has_hdf5_2():
        np.testing.assert_array_equal(preview(tutti, data(name))["x"], (ANY_BUILD | NEW_BUILD)[name])
    else:
        attempt_preview(tutti, data(name)).assert_error(name, "needs a newer HDF5")


@pytest.mark.parametrize(("name", "bits"), [("e4m3", 8), ("e3m2", 6), ("e2m3", 6), ("e2m1", 4)])
def test_floats_that_the_library_would_spoil_are_refused(tutti, name, bits):
    attempt_preview(tutti, data(name)).assert_error(name, f"{bits} bits", "float16")


def test_a_chunk_of_over_4_gib_is_refused(tutti):
    attempt_preview(tutti, data("huge_chunk")).assert_error("smaller chunks" if has_hdf5_2() else "newer HDF5")


def test_inspect_lists_it(tutti):
    text = tutti("inspect", FILE).assert_done().stdout
    assert re.search(r"^bfloat16 +\[8, 2\] +bfloat16 +contiguous +-4 to 3.5$", text, re.MULTILINE), text
    listed = r"^complex +\[8, 2, 2\] +float32 .* -4 to 11.5$" if has_hdf5_2() else "'complex' needs a newer HDF5"
    assert re.search(listed, text, re.MULTILINE), text

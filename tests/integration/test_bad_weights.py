"""A weights file that is damaged, or made for another model, is refused."""

import struct

import numpy as np
import pytest

import reference
from jobs import FEATURES, classified, job
from weights import assert_close, encode, join, split

GOOD = reference.random_weights(job(), FEATURES)
HEADER, PAYLOAD = split(GOOD)


def with_entry(**fields):
    return join(HEADER | {"2.bias": HEADER["2.bias"] | fields}, PAYLOAD)


BAD = {
    "missing-tensor": (encode({name: value for name, value in GOOD.items() if name != "2.bias"}), ["2.bias"]),
    "extra-tensor": (encode(GOOD | {"4.weight": np.ones(2)}), ["4.weight"]),
    "transposed": (encode(GOOD | {"0.weight": GOOD["0.weight"].T}), ["0.weight", "7", "5"]),
    "integers": (encode(GOOD | {"2.bias": np.ones(3, "i8")}), ["2.bias", "I64"]),
    "nan": (encode(GOOD | {"2.bias": np.array([0, np.nan, 0])}), ["2.bias"]),
    "empty": (b"", []),
    "pickle": (b"PK\x03\x04" + bytes(range(200)), []),
    "cut-in-the-header": (encode(GOOD)[:40], []),
    "cut-in-the-values": (encode(GOOD)[:-8], []),
    "huge-header": (struct.pack("<Q", 2**64 - 1) + encode(GOOD)[8:], []),
    "header-not-json": (struct.pack("<Q", 4) + b"{{{{" + PAYLOAD, []),
    "header-a-list": (join([1, 2], PAYLOAD), []),
    "entry-a-number": (join(HEADER | {"2.bias": 3}, PAYLOAD), []),
    "offsets-beyond-the-end": (with_entry(data_offsets=[2**40, 2**40 + 24]), ["2.bias"]),
    "offsets-too-close": (with_entry(data_offsets=[0, 8]), ["2.bias"]),
    "offsets-negative": (with_entry(data_offsets=[-24, 0]), []),
    "offsets-that-wrap": (with_entry(data_offsets=[2**64 - 24, 0]), ["offsets"]),
    "shape-as-text": (with_entry(shape="3"), []),
}


def config(tutti, content):
    tutti.write_data(*classified())
    tutti.write("start.safetensors", content)
    return job(init={"weights": "start.safetensors"}, optimizer={"type": "sgd", "lr": 0})


def test_the_undamaged_file_loads_with_metadata(tutti):
    content = join({"__metadata__": {"format": "pt"}} | HEADER, PAYLOAD)
    assert_close(tutti.train(config(tutti, content)).weights, GOOD, 1e-6)


@pytest.mark.parametrize(("name", "ranks"), [*((name, 1) for name in BAD), ("transposed", 2)])
def test_a_bad_file_is_refused(tutti, name, ranks):
    content, facts = BAD[name]
    tutti.attempt(config(tutti, content), ranks=ranks).assert_error("start.safetensors", *facts)

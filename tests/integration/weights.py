"""Reads, writes and compares safetensors files."""

import json
import struct

import numpy as np

DTYPES = {"F16": np.dtype("<f2"), "F32": np.dtype("<f4"), "F64": np.dtype("<f8"), "I64": np.dtype("<i8")}
CODES = {dtype: code for code, dtype in DTYPES.items()}


def split(tensors):
    """The header and the payload, apart, so that a test can damage either."""
    header, payload = {}, b""
    for name, value in tensors.items():
        offsets = [len(payload), len(payload) + value.nbytes]
        header[name] = {"dtype": CODES[value.dtype], "shape": list(value.shape), "data_offsets": offsets}
        payload += value.tobytes()
    return header, payload


def join(header, payload):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + payload


def encode(tensors):
    return join(*split(tensors))


def load(path):
    content = path.read_bytes()
    (length,) = struct.unpack_from("<Q", content)
    header, payload = json.loads(content[8 : 8 + length]), content[8 + length :]
    header.pop("__metadata__", None)
    tensors, position = {}, 0
    for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        begin, end = entry["data_offsets"]
        assert begin == position, "the format allows no gaps or overlaps"
        tensors[name] = np.frombuffer(payload[begin:end], DTYPES[entry["dtype"]]).reshape(entry["shape"])
        position = end
    assert position == len(payload), "the format allows no trailing bytes"
    return {name: value for name, value in tensors.items() if not name.endswith(".num_batches_tracked")}


def shapes(tensors):
    return {name: value.shape for name, value in tensors.items()}


def assert_close(got, expected, tolerance):
    assert shapes(got) == shapes(expected)
    for name, value in expected.items():
        np.testing.assert_allclose(got[name], value, rtol=tolerance, atol=tolerance, equal_nan=False, err_msg=name)


def assert_same_bits(got, expected):
    assert shapes(got) == shapes(expected)
    assert [name for name, value in expected.items() if got[name].tobytes() != value.tobytes()] == []

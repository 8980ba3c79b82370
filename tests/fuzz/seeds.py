"""Writes small valid inputs for each fuzzing target into FOLDER/TARGET."""

import gzip
import io
import json
import struct
import sys
import zipfile
import zlib
from pathlib import Path

TABLE = 'a,b,kind\n1.5,-2e3,cat\n"1,200.5",NA,"say ""hi""\nchêne"\ntrue,7,cat\n'


def npy(code: str, shape: str, size: int, *, fortran: bool = False, version: int = 1) -> bytes:
    header = f"{{'descr': '{code}', 'fortran_order': {fortran}, 'shape': {shape}, }}\n".encode()
    length = len(header).to_bytes(2 if version == 1 else 4, "little")
    return b"\x93NUMPY" + bytes([version, 0]) + length + header + bytes(size)


def npz(member: bytes, compression: int) -> bytes:
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive, archive.open("x.npy", "w", force_zip64=True) as entry:
        entry.write(member)
    return file.getvalue()


def safetensors(dtype: str, size: int) -> bytes:
    header = json.dumps({"__metadata__": {}, "w": {"dtype": dtype, "shape": [2, 3], "data_offsets": [0, size]}})
    return struct.pack("<Q", len(header)) + header.encode() + bytes(size)


EXIF = b"MM\0*" + struct.pack(">IHHHIHH", 8, 1, 0x112, 3, 1, 6, 0)


def png(depth: int, colour_type: int, row_bytes: int) -> bytes:
    header = struct.pack(">IIBBBBB", 4, 3, depth, colour_type, 0, 0, 0)
    chunks = [b"IHDR" + header, b"eXIf" + EXIF, b"IDAT" + zlib.compress(bytes(3 * (1 + row_bytes))), b"IEND"]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def jpeg(components: int) -> bytes:
    """Flat grey: both Huffman tables have the one code 0, for no change and for the end of a block."""
    ids = range(1, components + 1)
    segments = [
        (0xE1, b"Exif\0\0" + EXIF),
        (0xDB, b"\0" + b"\1" * 64),
        (0xC0, struct.pack(">BHHB", 8, 27, 30, components) + b"".join(bytes([i, 0x11, 0]) for i in ids)),
        (0xC4, b"\0\1" + bytes(16) + b"\x10\1" + bytes(16)),
        (0xDA, bytes([components]) + b"".join(bytes([i, 0]) for i in ids) + b"\0\x3f\0"),
    ]
    framed = (struct.pack(">BBH", 0xFF, marker, len(data) + 2) + data for marker, data in segments)
    return b"\xff\xd8" + b"".join(framed) + bytes(64) + b"\xff\xd9"


def seeds() -> dict[str, list[bytes]]:
    tables = [TABLE.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252")]
    tables += [b"sep=;\r\nTitle;;\r\n\r\n;a;b\r\n0;1.234,5;x\r\n", b"# a b\n1 2\t3\n4 5 6\n", b"x\ty\nhi\t1\n"]
    arrays = [npy("<f4", "(2, 3)", 24), npy(">i2", "(2, 3, 2)", 24, fortran=True), npy("<U2", "(3,)", 24, version=3)]
    idx = struct.pack(">HBB2I", 0, 0x0B, 2, 2, 3) + bytes(12)
    return {
        "csv": [flags + table for table in tables for flags in (b"\x40", b"\x60")],
        "words": [*tables, "It isn't <unk> <u e\u0301 猫 🙂\r\n".encode()],
        "idx": [idx, gzip.compress(idx)],
        "npy": arrays,
        "npz": [npz(array, method) for array in arrays for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)],
        "images": [png(1, 0, 1), png(8, 4, 8), png(16, 6, 32), jpeg(1), jpeg(3), jpeg(4)],
        "safetensors": [safetensors("F32", 24), safetensors("F64", 48)],
        "slices": [b":, 0, 0:3", b"..., -1", b"[::-2, ...,]", b"-9223372036854775807:9223372036854775807:3"],
    }


if __name__ == "__main__":
    for target, inputs in seeds().items():
        folder = Path(sys.argv[1]) / target
        folder.mkdir(parents=True, exist_ok=True)
        for index, content in enumerate(inputs):
            (folder / f"seed-{index}").write_bytes(content)

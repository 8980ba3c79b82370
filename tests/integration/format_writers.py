"""Writes test_formats.py's files into the current folder, with each format's own library. It runs in build-writers.

Beside each file NAME lies NAME.npz, with what its datasets hold.
"""

import json
import warnings
from pathlib import Path

import cftime
import h5py
import hdf5plugin
import netCDF4
import numcodecs
import numpy as np
import xarray as xr
import zarr
from zarr import codecs

RANDOM = np.random.default_rng(0)
# Smooth, so that it compresses, with a stretch of noise that does not, and stretches of one value. No axis is a
# multiple of its chunks, and no chunk a multiple of eight values.
FIELD = np.cumsum(RANDOM.integers(-2, 3, (23, 45, 67)), axis=2).astype("f4")
FIELD[5:10], FIELD[10:15], FIELD[20:] = 0, 7, RANDOM.normal(size=(3, 45, 67))
CHUNKS = (5, 43, 51)
SMALL = FIELD[:, :3, :5] + np.arange(23, dtype="f4")[:, None, None]
WORDS = np.array(["Zürich", "a", "𝛽 decay"])[np.arange(23) % 3]
RECORDS = np.array([(i, -i / 2) for i in range(23)], [("id", "<i2"), ("p", "<f8")])


def keep(name, expected):
    np.savez(f"{name}.npz", **expected)


def write_filters():
    blosc, blosc2 = hdf5plugin.Blosc, hdf5plugin.Blosc2
    filters = {
        "bzip2": hdf5plugin.BZip2(),
        "lz4": hdf5plugin.LZ4(),
        "lz4_blocks": hdf5plugin.LZ4(nbytes=1000),
        "zstd": hdf5plugin.Zstd(),
        "bitshuffle_blocks": hdf5plugin.Bitshuffle(nelems=64),
        "blosc2_copied": blosc2(clevel=0),
    }
    filters |= {f"bitshuffle_{name}": hdf5plugin.Bitshuffle(cname=name) for name in ("none", "lz4", "zstd")}
    for index, name in enumerate(("blosclz", "lz4", "lz4hc", "zlib", "zstd")):
        filters[f"blosc_{name}"] = blosc(name, shuffle=index % 3)
        filters |= {f"blosc2_{name}_{kind}": blosc2(name, filters=kind) for kind in (1, (0, 2, 3)[index % 3])}
    expected = {}
    with h5py.File("filters.h5", "w", libver=("earliest", "v110")) as file:
        for index, (name, options) in enumerate(filters.items()):
            expected[name] = FIELD.astype(("f4", "i2", "f8")[index % 3])
            file.create_dataset(name, data=expected[name], chunks=CHUNKS, **options)
        expected["blosc2_list"] = FIELD[:, 0, 9]
        file.create_dataset("blosc2_list", data=FIELD[:, 0, 9], chunks=(5,), **blosc2())
        # So large a chunk has several blocks, which are padded at its edges.
        expected["blosc2_blocks"] = np.tile(FIELD, (1, 3, 3))
        for name, kind in (("blosc2_blocks", 1), ("blosc2_delta", 3)):
            expected[name] = expected["blosc2_blocks"]
            file.create_dataset(name, data=expected[name], chunks=(23, 135, 201), **blosc2("lz4", filters=kind))
        # This one goes through HDF5's own pipeline.
        layout = h5py.VirtualLayout(FIELD[:, :9].shape, "f4")
        layout[...] = h5py.VirtualSource(file["bzip2"])[:, :9]
        file.create_virtual_dataset("virtual", layout)
        expected["virtual"] = FIELD[:, :9]
    keep("filters.h5", expected)


def write_store(name, version, options, types):
    group, expected = zarr.open_group(name, mode="w", zarr_format=version), {}
    arrays = {key: (FIELD, {"chunks": CHUNKS} | settings) for key, settings in options.items()}
    arrays |= {f"type_{np.dtype(each).name}": (np.abs(SMALL).astype(each), {"chunks": (4, 2, 5)}) for each in types}
    for key, (values, settings) in arrays.items():
        array = group.create_array(key, shape=values.shape, **{"dtype": values.dtype} | settings)
        array[...] = values.astype(array.dtype)
        expected[key] = array[...]
    for key, dtype in (("words", str), ("wide_words", "U7")):
        group.create_array(key, shape=(23,), chunks=(4,), dtype=dtype, fill_value="a")[:16] = WORDS[:16]
    group.create_array("records", data=RECORDS, chunks=(4,))
    group.create_array("one", data=np.array(2.5))
    keep(name, expected)


def write_stores():
    types = ("?", "i1", "u1", ">i2", "u2", "i4", "u4", "i8", "u8", "f2", ">f4", "f8")
    compressors = {
        "none": None,
        "blosc": numcodecs.Blosc(),
        "blosc_bits": numcodecs.Blosc("zstd", shuffle=numcodecs.Blosc.BITSHUFFLE),
        "zlib": numcodecs.Zlib(),
        "gzip": numcodecs.GZip(),
        "lz4": numcodecs.LZ4(),
        "bz2": numcodecs.BZ2(),
        "lzma": numcodecs.LZMA(preset=0),
    }
    filters = {
        "shuffle": numcodecs.Shuffle(4),
        "delta": numcodecs.Delta("f4"),
        "packed": numcodecs.FixedScaleOffset(3, 10, "f4", "i2"),
        "quantized": numcodecs.Quantize(1, "f4", "f2"),
        "rounded": numcodecs.BitRound(5),
        "crc32": numcodecs.CRC32(),
        "adler32": numcodecs.Adler32(),
        "fletcher32": numcodecs.Fletcher32(),
    }
    options = {"default": {}, "sevens": {"fill_value": 7}, "no_fill": {"fill_value": None}, "fortran": {"order": "F"}}
    options["folders"] = {"chunk_key_encoding": {"name": "v2", "separator": "/"}}
    options["whole_delta"] = {"dtype": "i4", "filters": [numcodecs.Delta("i4", "i2")]}
    options |= {key: {"compressors": each} for key, each in compressors.items()}
    write_store("v2.zarr", 2, options | {key: {"filters": [each]} for key, each in filters.items()}, types)

    turned = [codecs.TransposeCodec(order=(2, 0, 1))]
    index_first = codecs.ShardingCodec(chunk_shape=(5, 1, 17), index_location="start")
    options = {
        "default": {},
        "sevens": {"fill_value": 7},
        "none": {"compressors": None},
        "blosc": {"compressors": codecs.BloscCodec(shuffle="bitshuffle")},
        "checked": {"compressors": [codecs.GzipCodec(), codecs.Crc32cCodec()]},
        "numcodecs": {"compressors": codecs.numcodecs.LZ4()},
        "big_endian": {"serializer": codecs.BytesCodec(endian="big"), "fill_value": 7},
        "turned": {"filters": turned},
        "dots": {"chunk_key_encoding": {"name": "default", "separator": "."}},
        "old_keys": {"chunk_key_encoding": {"name": "v2"}},
        "shards": {"chunks": (5, 16, 20), "shards": (10, 32, 40), "filters": turned, "fill_value": 7},
        "index_first": {"serializer": index_first, "compressors": None},
    }
    write_store("v3.zarr", 3, options, types)


def write_classic(name, form):
    expected = {"a": SMALL, "b": SMALL[:, :, 0].astype("i2"), "c": np.arange(23, dtype="i1"), "wide": FIELD}
    if form == "NETCDF3_64BIT_DATA":
        expected |= {"long": np.arange(23), "unsigned": np.arange(23, dtype="u2") + 60000}
    with netCDF4.Dataset(name, "w", format=form) as file:
        file.title = "odd length"
        file.createDimension("n", None)
        file.createDimension("m", 23)
        for key, values in expected.items():
            axes = [file.createDimension(f"{key}{i}", size).name for i, size in enumerate(values.shape[1:])]
            file.createVariable(key, values.dtype, ("m" if key == "wide" else "n", *axes))[:] = values
        letters = file.createVariable("words", "S1", ("n", file.createDimension("letters", 10).name))
        letters[:] = np.char.encode(WORDS).astype("S10").view("S1").reshape(23, 10)
    keep(name, expected)


def write_classics():
    for name, form in (("classic", "CLASSIC"), ("offset", "64BIT_OFFSET"), ("cdf5", "64BIT_DATA")):
        write_classic(f"{name}.nc", f"NETCDF3_{form}")
    # The records of a lone variable are not padded.
    xr.Dataset({"b": (("n", "x"), SMALL[:, :, 0].astype("i2"))}).to_netcdf(
        "lone.nc", format="NETCDF3_CLASSIC", unlimited_dims=["n"]
    )
    keep("lone.nc", {"b": SMALL[:, :, 0].astype("i2")})
    long = {key: (("n", "y", "x"), FIELD + index) for index, key in enumerate("ab")}
    xr.Dataset(long).to_netcdf("long.nc", format="NETCDF3_64BIT", unlimited_dims=["n"])
    keep("long.nc", {"a": FIELD, "b": FIELD + 1})


def write_weather():
    grid = ("lat", "lon")
    variables = {
        "t2m": (("time", *grid), np.round(280 + 10 * RANDOM.normal(size=(40, 4, 6)), 2)),
        "sst": (("time", *grid), RANDOM.normal(size=(40, 4, 6)).astype("f4")),
        "z": (("time", "level", *grid), RANDOM.integers(0, 3, (40, 3, 4, 6), "i4")),
        "terrain": (grid, RANDOM.normal(size=(4, 6))),
    }
    world = xr.Dataset(variables, {"time": xr.date_range("2017-12-24", periods=40, freq="6h"), "lat": np.arange(4.0)})
    world.t2m[3, 1], world.sst[:, 0, 0] = np.nan, np.nan
    packed = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -32767}
    encoding = {"t2m": packed, "sst": {"_FillValue": -999.0}}
    world.sst.attrs["actual_range"] = [np.nan, np.inf]  # which Python writes as no JSON may
    world.to_netcdf("weather4.nc", encoding=encoding)
    world.to_netcdf("weather3.nc", format="NETCDF3_64BIT", unlimited_dims=["time"], encoding=encoding)
    for version in (2, 3):
        world.to_zarr(f"weather{version}.zarr", zarr_format=version, encoding=encoding)
    xr.DataArray(SMALL).to_zarr("unnamed.zarr")
    keep("weather", {name: world[name].values for name in ("t2m", "sst", "z")})


def write_times():
    """times.json has the first and the last date of each, as cftime reads them."""
    calendars = ("standard", "gregorian", "proleptic_gregorian", "julian", "noleap", "all_leap", "360_day", "365_day")
    cases = [(name, "days since 1500-02-28 12:00", [1.5, 200_000.25], "f8") for name in calendars]
    cases += [
        ("standard", "days since 1582-10-04", [0, 1], "i4"),
        ("standard", "hours since 1-1-1 00:00:0.0", [17_067_072, 17_715_000], "f8"),
        ("standard", "seconds since 1992-10-08T15:15:42.5-06:00", [-86_400, 10**9], "i4"),
        ("standard", "Minutes since 2000-01-01 00:00:00 UTC", [-1, 527_040], "i4"),
        ("standard", "days since -4713-01-01 12:00", [1, 2_451_545], "f8"),
        ("noleap", "days since 0000-01-01", [59, 730_000], "f4"),
        ("360_day", "months since 1960-01-01", [0.5, 13], "f4"),
    ]
    expected = {}
    with netCDF4.Dataset("times.nc", "w") as file:
        file.createDimension("n", 2)
        for index, (calendar, units, counts, dtype) in enumerate(cases):
            variable = file.createVariable(f"v{index}", dtype, ("n",))
            variable[:], variable.units, variable.calendar = counts, units, calendar
            expected[variable.name] = [each.isoformat() for each in cftime.num2date(counts, units, calendar)]
    Path("times.json").write_text(json.dumps(expected))
    dates = np.array(["1969-12-31T23:59:59", "NaT", "2200-01-01T06:00:00.000001"], "M8[ns]")
    ages = np.array([1, "NaT", 3], "m8[s]")
    for version in (2, 3):
        group = zarr.open_group(f"dates{version}.zarr", mode="w", zarr_format=version)
        group.create_array("when", data=dates)
        group.create_array("age", data=ages)
    xr.Dataset({"age": ("n", ages)}).to_zarr("ages.zarr")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for write in (write_filters, write_stores, write_classics, write_weather, write_times):
        write()

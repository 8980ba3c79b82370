"""Windows and patches from compressed data: the files, and the datasets that people write to load them in PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xarray as xr

from workload import Config

VARIABLES = ["t2m", "u10", "v10", "msl"]
GRID = (64, 128)
STEPS, CHUNK_STEPS = 4000, 8
PAST, NEXT = [-1, 0], 1
VOLUMES, VOLUME = 48, (128, 128, 128)
PATCH = (64, 64, 64)


@dataclass(frozen=True)
class Case:
    data: Config
    value_bytes: int  # decoded
    chunks: int
    usual: Any  # a map-style dataset for PyTorch
    input_shape: list[int]
    model: list[Any]  # layers that cost little


class XarrayWindows:
    """Takes all of a window's steps in one read of each variable."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.variables: list[Any] = []

    def __len__(self) -> int:
        return STEPS - NEXT + PAST[0]

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        if not self.variables:  # Each worker opens it for itself. Dask and the coordinates would only slow it down.
            options: Config = {"engine": "zarr", "consolidated": False} if self.path.is_dir() else {}
            world = xr.open_dataset(self.path, cache=False, **options)
            self.variables = [world[name].variable for name in VARIABLES]
        values = np.stack([each[index : index + NEXT - PAST[0] + 1].values for each in self.variables], 1)
        return values[: len(PAST)], values[-1]


class H5pyPatches:
    """Reads only the patch, from files that stay open."""

    def __init__(self, paths: list[Path], per_volume: int) -> None:
        self.paths, self.per_volume = paths, per_volume
        self.files: dict[Path, Any] = {}

    def __len__(self) -> int:
        return len(self.paths) * self.per_volume

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        path = self.paths[index // self.per_volume]
        file = self.files.get(path) or self.files.setdefault(path, h5py.File(path))
        corner = np.random.default_rng().integers(np.subtract(VOLUME, PATCH) + 1)
        box = tuple(slice(first, first + size) for first, size in zip(corner, PATCH, strict=True))
        return file["image"][box], file["label"][box]


def made(path: Path, write: Callable[[Path], None]) -> Path:
    """Keeps what an earlier run has finished."""
    if not path.exists():
        unfinished = path.with_name(f"unfinished-{path.name}")
        write(unfinished)
        unfinished.rename(path)
    return path


def smooth(seed: int, shape: tuple[int, ...]) -> np.ndarray:
    """Compresses to about half, as measured fields do."""
    return np.round(np.random.default_rng(seed).standard_normal(shape, np.float32).cumsum(-1) * 64) / 256


def write_world(path: Path) -> None:
    times = np.datetime64("2000-01-01", "ns") + np.arange(STEPS) * np.timedelta64(6, "h")
    variables = {name: (("time", "lat", "lon"), smooth(seed, (STEPS, *GRID))) for seed, name in enumerate(VARIABLES)}
    world, chunks = xr.Dataset(variables, {"time": times}), (CHUNK_STEPS, *GRID)
    if path.suffix == ".nc":
        encoding: Config = {name: {"zlib": True, "complevel": 1, "chunksizes": chunks} for name in VARIABLES}
        world.to_netcdf(path, encoding=encoding)
    else:
        encoding = {name: {"chunks": chunks} for name in VARIABLES}
        world.to_zarr(path, mode="w", encoding=encoding, zarr_format=3, consolidated=False)


def windows(folder: Path, name: str) -> Case:
    path = made(folder / name, write_world)
    fields = {"input": {"dataset": VARIABLES, "steps": PAST}, "target": {"dataset": VARIABLES, "steps": NEXT}}
    data = fields | {"train": str(path), "batch_size": 16}
    shape, model = [len(PAST) * len(VARIABLES), *GRID], [{"conv2d": {"channels": len(VARIABLES), "kernel": 1}}]
    frames = len(VARIABLES) * STEPS
    return Case(data, 4 * frames * int(np.prod(GRID)), frames // CHUNK_STEPS, XarrayWindows(path), shape, model)


def write_scan(path: Path, seed: int, chunk: int | None) -> None:
    image = smooth(seed, VOLUME)
    with h5py.File(path, "w") as file:
        for name, values in (("image", image), ("label", (image > 3).astype("u1"))):
            file.create_dataset(name, data=values, chunks=chunk and (chunk,) * 3, compression="gzip")


def patches(folder: Path, chunk: int | None, per_volume: int) -> Case:
    """Without a `chunk`, h5py chooses one."""
    paths = [
        made(folder / f"scan-{chunk or 'auto'}-{index}.h5", partial(write_scan, seed=index, chunk=chunk))
        for index in range(VOLUMES)
    ]
    data = {
        "train": [str(path) for path in paths],
        "samples": "files",
        "input": {"dataset": ["image"]},
        "target": {"dataset": "label"},
        "patches": {"size": list(PATCH), "per_sample": per_volume},
        "batch_size": 2,
    }
    with h5py.File(paths[0]) as file:
        value_bytes = VOLUMES * sum(dataset.nbytes for dataset in file.values())
        chunks = VOLUMES * sum(dataset.id.get_num_chunks() for dataset in file.values())
    model = [{"linear": {"units": PATCH[-1]}}]
    return Case(data, value_bytes, chunks, H5pyPatches(paths, per_volume), [1, *PATCH], model)


CASES: dict[str, Callable[[Path], Case]] = {
    "Windows, netCDF-4 (zlib)": partial(windows, name="world.nc"),
    "Windows, Zarr (zstd)": partial(windows, name="world.zarr"),
    "1 patch a volume, chunks of 32": partial(patches, chunk=32, per_volume=1),
    "4 patches a volume, chunks of 32": partial(patches, chunk=32, per_volume=4),
    "16 patches a volume, chunks of 32": partial(patches, chunk=32, per_volume=16),
    "4 patches a volume, chunks of 64": partial(patches, chunk=64, per_volume=4),
    "4 patches a volume, h5py's own chunks": partial(patches, chunk=None, per_volume=4),
    "16 patches a volume, h5py's own chunks": partial(patches, chunk=None, per_volume=16),
}

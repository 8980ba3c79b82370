"""Simulates CT scans of a phantom, and writes each with its labels as a gzip HDF5 file. These are not patients.

An organ (label 1) lies in soft tissue and holds darker lesions (label 2). Vessels as bright as the organ are no part
of it. The scanner adds blur and noise.
"""

from pathlib import Path
from typing import Any

import h5py
import numpy as np
from scipy.ndimage import gaussian_filter

TISSUE, ORGAN, LESION, NOISE = 30, 110, 55, 25  # Hounsfield units
random = np.random.default_rng(0)


def scan(shape: tuple[int, int, int]) -> tuple[Any, Any]:
    bends = gaussian_filter(random.normal(size=(3, *shape)).astype(np.float32), (0, 5, 5, 5))
    places = np.moveaxis(np.indices(shape) + 1.5 * bends / bends.std(), 0, -1)

    def ellipsoid(centre: Any, radii: Any) -> Any:
        return np.square((places - centre) / radii).sum(-1) < 1

    centre, radii = random.uniform(0.35, 0.65, 3) * shape, random.uniform(13, 21, 3)
    label = ellipsoid(centre, radii).astype(np.uint8)
    for _ in range(random.integers(2, 5)):
        label[ellipsoid(centre + random.uniform(-0.5, 0.5, 3) * radii, random.uniform(4, 7, 3)) & (label > 0)] = 2
    density = np.array([TISSUE, ORGAN, LESION], np.float32)[label]
    for _ in range(3):
        density[ellipsoid(random.random(3) * shape, random.permutation([2.5, 2.5, 40])) & (label == 0)] = ORGAN
    image = gaussian_filter(density, 0.8) + random.normal(random.normal(0, 5), NOISE, shape)
    return image.astype(np.int16), label


for split, count in (("train", 24), ("validation", 8)):
    Path(split).mkdir()
    for case in range(count):
        volumes = scan((32 * random.integers(2, 4), 64, 64))
        with h5py.File(f"{split}/case-{case:02}.h5", "w") as file:
            for name, volume in zip(("image", "label"), volumes, strict=True):
                file.create_dataset(name, data=volume, chunks=(16, 16, 16), compression="gzip")

"""Lays variables out in HDF5 as the netCDF library does."""

import h5py
import numpy as np

BARE = "This is a netCDF dimension but not a netCDF variable."
DEFAULT_FILLS = {"f4": 9.969209968386869e36, "f8": 9.969209968386869e36, "i1": -127, "u1": 255, "i2": -32767}


def write_netcdf(path, variables, **storage):
    """Each variable is (values, "names of its dimensions", attributes). The dimension `time` is unlimited."""
    with h5py.File(path, "w") as file:
        file.attrs["_NCProperties"] = np.bytes_("version=2")
        dimensions = {name for _, axes, *_ in variables.values() for name in axes.split()}
        for name, (values, axes, *attributes) in variables.items():
            limits = tuple(None if axis == "time" else n for axis, n in zip(axes.split(), values.shape, strict=True))
            options = {"maxshape": limits, "fillvalue": DEFAULT_FILLS.get(values.dtype.str[1:])} | storage
            variable = file.create_dataset(
                f"_nc4_non_coord_{name}" if name in dimensions else name, data=values, **options
            )
            variable.attrs.update(*attributes)
            for index, (axis, limit) in enumerate(zip(axes.split(), limits, strict=True)):
                if axis not in file:
                    file.create_dataset(axis, (limit or 0,), "f4", maxshape=(limit,)).make_scale(BARE)
                variable.dims[index].attach_scale(file[axis])

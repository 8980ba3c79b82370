#!/usr/bin/env bash
# Makes build-writers, a Python with the libraries that people write Zarr, netCDF and filtered HDF5 with. It is apart
# from build-tools because they need a newer NumPy than Debian's.
set -euo pipefail
(($# == 0)) || { echo 'usage: tests/fetch-format-writers.sh' >&2 && exit 2; }
cd "$(dirname "$(readlink -f "$0")")/.."

launch/python-env.sh build-writers --no-compile \
  hdf5plugin==7.1.0 netCDF4==1.7.6 numcodecs==0.16.6 xarray==2026.9.0 zarr==3.1.6

#!/usr/bin/env bash
# Makes build-writers, a Python with the libraries that people write Zarr, netCDF and filtered HDF5 with. It is apart
# from build-tools because they need a newer NumPy than Debian's.
set -euo pipefail

if (($#)); then
  echo 'usage: tests/fetch-format-writers.sh' >&2
  exit 2
fi
root=$(dirname "$(dirname "$(readlink -f "$0")")")
venv=$root/build-writers

writers=(hdf5plugin==7.1.0 netCDF4==1.7.6 numcodecs==0.16.6 xarray==2026.9.0 zarr==3.1.6)
stamp="$(/usr/bin/python3 --version) ${writers[*]}"
[[ $(cat "$venv/installed" 2>/dev/null) != "$stamp" ]] || exit 0

"$root/launch/install.sh" venv
/usr/bin/python3 -m venv --clear "$venv"
"$venv/bin/python" -m pip install --quiet --no-compile "${writers[@]}"
echo "$stamp" >"$venv/installed"

#!/usr/bin/env bash
# Runs a benchmark's Python with these arguments, after setting up Tutti, Fashion-MNIST and PyTorch.
set -euo pipefail

here=$(dirname "$(readlink -f "$0")")
root=${here%/tests/bench}

# Only the table goes to stdout.
{
  if [[ -z ${TUTTI:-} ]]; then
    "$root/launch/install.sh" build
    "$root/launch/build.sh"
  fi
  "$root/launch/fashion-mnist.sh"

  python=${TUTTI_BENCH_PYTHON:-}
  if [[ -z $python ]]; then
    venv=$root/build-bench
    python=$venv/bin/python
    if [[ ! -e $venv/installed ]]; then
      echo "Installing PyTorch (several GB) in $venv. To use your own, set TUTTI_BENCH_PYTHON."
      "$root/launch/install.sh" venv
      /usr/bin/python3 -m venv --clear "$venv"
      "$python" -m pip install torch h5py pyyaml onnxruntime xarray netCDF4 zarr
      touch "$venv/installed"
    fi
  fi
} >&2

PYTHONPATH=$here exec "$python" "$@"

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
    [[ -e $venv/installed ]] || echo "Installing PyTorch (several GB) in $venv. To use your own, set TUTTI_BENCH_PYTHON."
    "$root/launch/python-env.sh" "$venv" torch h5py pyyaml onnxruntime xarray netCDF4 zarr
  fi
} >&2

PYTHONPATH=$here exec "$python" "$@"

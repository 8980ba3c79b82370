#!/usr/bin/env bash
# Installs what is missing, builds, and runs the unit, integration and capture tests.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

usage() {
  cat <<'END'
usage: tests/run.sh [--fast] [-DOPTION=VALUE]...

  --fast          only the unit tests on the CPU, the comparisons with PyTorch's results, and the layering test
  -DOPTION=VALUE  a CMake option, such as -DTUTTI_WERROR=ON

TUTTI_TORCH_PYTHON names a Python with torch, NumPy, safetensors, h5py, PyYAML and pytest, in place of fetching one.
END
}

fast=false
options=()
for argument in "$@"; do
  case $argument in
    --fast) fast=true ;;
    -D?*) options+=("$argument") ;;
    -h | --help) usage && exit ;;
    *) usage >&2 && exit 2 ;;
  esac
done

unit_tests() { build/tests/tutti_tests && build/tests/tutti_trainer_tests; }
# Debian's Python packages belong to this interpreter, which need not be the one on the PATH.
integration_tests() { TUTTI=$PWD/build/tutti /usr/bin/python3 -m pytest "$@"; }

launch/install.sh build test
if $fast; then
  launch/build.sh -DTUTTI_TESTS=ON "${options[@]}" tutti tutti_tests tutti_trainer_tests
  # Neither half keeps two cores busy, so they run side by side.
  TUTTI_TEST_DEVICE=cpu unit_tests >build/unit-tests.log 2>&1 &
  status=0
  integration_tests tests/integration/test_{layering,golden}.py || status=$?
  wait $! || { cat build/unit-tests.log && exit 1; }
  grep -F '[doctest] test cases' build/unit-tests.log
  exit "$status"
fi

fetch_tools() {
  launch/install.sh browser || echo "run.sh: Chromium could not be installed, so the report's tests will be skipped"
  tests/fetch-slurm.sh || echo "run.sh: Slurm could not be fetched, so its tests will be skipped"
  tests/fetch-python-tools.sh || echo "run.sh: the tools from PyPI could not be fetched, so their tests will be skipped"
  tests/fetch-format-writers.sh || echo "run.sh: zarr and xarray could not be fetched, so their tests will be skipped"
  tests/fetch-trackers.sh || echo "run.sh: MLflow and W&B could not be fetched, so their tests will be skipped"
  [[ ${TUTTI_TORCH_PYTHON:-} ]] || tests/fetch-torch.sh
}

# The build needs this one.
tests/fetch-mpich.sh || echo "run.sh: MPICH could not be fetched, so its tests will be skipped" >&2
# The other downloads go on during the build, unless sudo may have to ask for a password.
if ((EUID == 0)); then fetch_tools >&2 & else fetch_tools >&2; fi
launch/build.sh -DTUTTI_TESTS=ON "${options[@]}" all
if ((EUID == 0)); then wait $!; fi
unit_tests
# Open MPI's choice on one host anyway. Naming it spares each start a fifth of a second of looking for fabrics.
export OMPI_MCA_pml=${OMPI_MCA_pml:-ob1}
TUTTI=$PWD/build/tutti PYTHONPATH=$PWD/build/python "${TUTTI_TORCH_PYTHON:-build-torch/bin/python}" -m pytest tests/capture
integration_tests tests/integration

#!/usr/bin/env bash
# Builds in build-conda and runs all the tests, with the conda environment of launch/environment.yml.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/../.."

usage='usage: tests/install/conda.sh [-DOPTION=VALUE]...    (in the activated environment)'
for argument in "$@"; do
  case $argument in
    -D?*) ;;
    -h | --help) echo "$usage" && exit ;;
    *) echo "$usage" >&2 && exit 2 ;;
  esac
done
if [[ -z ${CONDA_PREFIX:-} || $(command -v c++) != "$CONDA_PREFIX"/* ]]; then
  echo "conda.sh: error: first run: conda env create -f launch/environment.yml && conda activate tutti" >&2
  exit 2
fi

launch/build.sh --dir build-conda -DTUTTI_TESTS=ON "$@" all
build-conda/tests/tutti_tests
build-conda/tests/tutti_trainer_tests
TUTTI=$PWD/build-conda/tutti python -m pytest tests/integration

#!/usr/bin/env bash
# Installs what is missing, builds, and runs the unit and integration tests.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

usage='usage: tests/run.sh [-DOPTION=VALUE]...    (CMake options, such as -DTUTTI_WERROR=ON)'
for argument in "$@"; do
  case $argument in
    -D?*) ;;
    -h | --help) echo "$usage" && exit ;;
    *) echo "$usage" >&2 && exit 2 ;;
  esac
done

launch/install.sh build test
launch/install.sh browser || echo "run.sh: Chromium could not be installed, so the report's tests will be skipped" >&2
tests/fetch-slurm.sh || echo "run.sh: Slurm could not be fetched, so its tests will be skipped" >&2
tests/fetch-python-tools.sh || echo "run.sh: the tools from PyPI could not be fetched, so their tests will be skipped" >&2
launch/build.sh -DTUTTI_TESTS=ON "$@" all
build/tests/tutti_tests
build/tests/tutti_trainer_tests
# Debian's Python packages belong to this interpreter, which need not be the one on the PATH.
TUTTI=$PWD/build/tutti /usr/bin/python3 -m pytest tests/integration

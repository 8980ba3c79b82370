#!/usr/bin/env bash
# Unpacks Debian's MPICH into build/mpich, where the next build finds it for tests/integration/test_mpich.py. Installing
# it instead could change what mpirun and mpicxx stand for.
set -euo pipefail
(($# == 0)) || { echo 'usage: tests/fetch-mpich.sh' >&2 && exit 2; }
cd "$(dirname "$(readlink -f "$0")")/.."

tests/support/unpack-debs.sh build/mpich libmpich-dev libmpich12 mpich

#!/usr/bin/env bash
# Installs SimGrid, builds the simulation, and runs simulate.py with these arguments.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/../.."

{
  launch/install.sh build test
  launch/build.sh -DTUTTI_TESTS=ON tutti tutti_simulated_step
} >&2
PYTHONPATH=tests/bench exec /usr/bin/python3 tests/scale/simulate.py "$@"

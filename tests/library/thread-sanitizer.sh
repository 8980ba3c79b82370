#!/usr/bin/env bash
# Runs the predictor's tests with the predictor, the programs and the CPU kernels under ThreadSanitizer.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/../.."

if (($#)); then
  echo 'usage: tests/library/thread-sanitizer.sh' >&2
  exit 2
fi

launch/install.sh build test
launch/build.sh -DTUTTI_TESTS=ON tutti tutti_predictor_races
TUTTI=$PWD/build/tutti TUTTI_TEST_RACES=1 /usr/bin/python3 -m pytest tests/integration/test_predictor.py

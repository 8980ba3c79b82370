#!/usr/bin/env bash
# Measures the loader on Fashion-MNIST. TUTTI and TUTTI_BENCH_PYTHON work as for tests/bench/run.sh.
set -euo pipefail

here=$(dirname "$(readlink -f "$0")")
usage='usage: tests/bench/loader/run.sh speed|memory|accuracy [--quick]
  speed     shuffled samples/s from gzip chunks and contiguous rows, beside an h5py DataLoader
  memory    peak memory and epoch time on 10, 20 and 40 times the memory budget
  accuracy  configs/mlp.yaml on data sorted by class, streamed and fully shuffled
  --quick   shorter runs, to try the command'

case "$*" in
  speed | memory | accuracy | speed\ --quick | memory\ --quick | accuracy\ --quick) ;;
  -h | --help) echo "$usage" && exit ;;
  *) echo "$usage" >&2 && exit 2 ;;
esac

exec "$here/../python.sh" "$here/measure.py" "$@"

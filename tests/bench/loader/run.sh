#!/usr/bin/env bash
# Measures the loader. TUTTI and TUTTI_BENCH_PYTHON work as for tests/bench/run.sh.
set -euo pipefail

here=$(dirname "$(readlink -f "$0")")
usage='usage: tests/bench/loader/run.sh speed|memory|accuracy|samples [--quick]
  speed     shuffled samples/s from gzip chunks and contiguous rows, beside an h5py DataLoader
  memory    peak memory and epoch time on 10, 20 and 40 times the memory budget
  accuracy  configs/mlp.yaml on data sorted by class, streamed and fully shuffled
  samples   windows from netCDF-4 and Zarr, and patches from volumes, beside a DataLoader over xarray or h5py;
            keeps its files in data/cut-samples
  --quick   shorter runs, to try the command'

words=$*
case ${words% --quick} in
  speed | memory | accuracy | samples) ;;
  -h | --help) echo "$usage" && exit ;;
  *) echo "$usage" >&2 && exit 2 ;;
esac

exec "$here/../python.sh" "$here/measure.py" "$@"

#!/usr/bin/env bash
# Builds Tutti with conda-forge's HDF5 2 and the system's other libraries, and runs the tests of what it reads and writes.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/../.."

if (($# > 1)) || [[ ${1:-} == -* ]]; then
  echo 'usage: tests/install/hdf5.sh [BUILD_FOLDER]    (default: build-hdf5)' >&2
  exit 2
fi
build=$(realpath -m -- "${1:-build-hdf5}")
hdf5=$build/hdf5
conda=$(type -P micromamba || type -P mamba || type -P conda) ||
  { echo 'hdf5.sh: error: this needs micromamba, mamba or conda' >&2 && exit 2; }

launch/install.sh build test
[[ -d $hdf5 ]] || "$conda" create --yes --quiet --prefix "$hdf5" --override-channels --channel conda-forge 'hdf5=2.*=nompi*'
# These come with HDF5's dependencies, and do not match the system's ICU.
rm -rf "$hdf5/include/unicode"
# As an RPATH, the folder also serves the system's libraries, which would else load an OpenSSL too old for HDF5.
launch/build.sh --dir "$build" --skip-cuda -DHDF5_ROOT="$hdf5" \
  -DCMAKE_EXE_LINKER_FLAGS="-L$hdf5/lib -Wl,--disable-new-dtags,-rpath,$hdf5/lib" tutti
"$build/tutti" devices | grep -F 'HDF5 2.'

# The system's h5py has an older HDF5, so this also shows that such a one reads what Tutti writes.
TUTTI=$build/tutti /usr/bin/python3 -m pytest tests/integration/test_{hdf5_2,data,layouts,checkpoints}.py

#!/usr/bin/env bash
# From a fresh Debian or Ubuntu machine to a convnet trained on Fashion-MNIST. Arguments go to `tutti train`.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

if [[ ${1:-} == -h || ${1:-} == --help ]]; then
  echo 'usage: launch/quickstart.sh [--set KEY=VALUE]...'
  echo 'Installs what is missing, builds, imports Fashion-MNIST and trains configs/quickstart.yaml.'
  exit
fi

export TUTTI=$PWD/build/tutti
launch/install.sh build data
if [[ $(nvidia-smi -L 2>/dev/null) == *'GPU '[0-9]* ]]; then
  launch/build.sh tutti
else
  echo 'No NVIDIA GPU here, so the CUDA module is left out. launch/build.sh builds it.'
  launch/build.sh --skip-cuda tutti
fi
launch/fashion-mnist.sh
exec launch/tutti-mpirun --ranks-per-node auto train configs/quickstart.yaml --overwrite "$@"

#!/usr/bin/env bash
# Makes build-torch, a Python with PyTorch for the CPU, in which tests/capture runs.
set -euo pipefail
(($# == 0)) || { echo 'usage: tests/fetch-torch.sh' >&2 && exit 2; }
cd "$(dirname "$(readlink -f "$0")")/.."

version=2.13
others=(numpy safetensors h5py pyyaml pytest)
if conda=$(type -P micromamba || type -P mamba || type -P conda); then
  # OpenBLAS is a twentieth of MKL's size.
  launch/python-env.sh "$PWD/build-torch" --conda "$conda" python=3.12 "pytorch-cpu=$version" 'libblas=*=*openblas' "${others[@]}"
else
  echo "Without micromamba or conda, PyTorch comes from PyPI, with gigabytes of CUDA's libraries." >&2
  launch/python-env.sh build-torch "torch==$version.*" "${others[@]}"
fi

#!/usr/bin/env bash
# Makes build-torch, a Python with PyTorch for the CPU, in which tests/capture runs.
set -euo pipefail

if (($#)); then
  echo 'usage: tests/fetch-torch.sh' >&2
  exit 2
fi
root=$(dirname "$(dirname "$(readlink -f "$0")")")
prefix=$root/build-torch

version=2.13
others=(numpy safetensors h5py pyyaml pytest)
stamp="$version ${others[*]}"
[[ $(cat "$prefix/installed" 2>/dev/null) != "$stamp" ]] || exit 0

rm -rf "$prefix"
if conda=$(type -P micromamba || type -P mamba || type -P conda); then
  # OpenBLAS is a twentieth of MKL's size.
  "$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
    python=3.12 "pytorch-cpu=$version" 'libblas=*=*openblas' "${others[@]}"
else
  echo "Without micromamba or conda, PyTorch comes from PyPI, with gigabytes of CUDA's libraries." >&2
  "$root/launch/install.sh" venv
  /usr/bin/python3 -m venv "$prefix"
  "$prefix/bin/python" -m pip install --quiet "torch==$version.*" "${others[@]}"
fi
echo "$stamp" >"$prefix/installed"

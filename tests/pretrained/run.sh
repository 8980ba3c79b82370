#!/usr/bin/env bash
# Checks the run files for published weights against timm and transformers. Downloads both models (600 MB).
set -euo pipefail

here=$(dirname "$(readlink -f "$0")")
root=${here%/tests/pretrained}

if [[ -z ${TUTTI:-} ]]; then
  "$root/launch/install.sh" build
  "$root/launch/build.sh"
fi

python=${TUTTI_PRETRAINED_PYTHON:-}
if [[ -z $python ]]; then
  venv=$root/build-pretrained
  python=$venv/bin/python
  if [[ ! -e $venv/installed ]]; then
    echo "Installing PyTorch (several GB) in $venv. To use your own, set TUTTI_PRETRAINED_PYTHON."
    "$root/launch/install.sh" venv
    /usr/bin/python3 -m venv --clear "$venv"
    "$python" -m pip install torch timm transformers h5py
    touch "$venv/installed"
  fi
fi

TUTTI=${TUTTI:-$root/build/tutti} exec "$python" "$here/compare_models.py" "$@"

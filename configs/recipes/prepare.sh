#!/usr/bin/env bash
# Sourced by recipe.sh and the benchmark. `prepare NAME` sets up what a recipe needs, and enters its working folder.

recipes=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
root=${recipes%/configs/recipes}

build_tutti() {
  "$root/launch/install.sh" build
  "$root/launch/build.sh" tutti
  export TUTTI=$root/build/tutti
}

install_packages() {
  local venv=$root/build-recipes wanted=$recipes/$1/requirements.txt
  python=$venv/bin/python
  ! cmp -s "$wanted" "$venv/installed-$1" || return 0
  echo "Installing PyTorch (several GB) in $venv. To use your own, set TUTTI_RECIPE_PYTHON."
  "$root/launch/install.sh" venv
  /usr/bin/python3 -m venv "$venv"
  "$python" -m pip install 'torch==2.13.*' h5py numpy pyyaml safetensors --requirement "$wanted"
  cp "$wanted" "$venv/installed-$1"
}

prepare() {
  local name=$1
  [[ -f $recipes/$name/run.yaml ]] || { echo "recipe: error: there is no recipe '$name'" >&2 && exit 2; }
  [[ -f $root/launch/build.sh ]] || { echo "recipe: error: run this from a copy of Tutti's source" >&2 && exit 2; }
  [[ ${TUTTI:-} ]] || build_tutti
  python=${TUTTI_RECIPE_PYTHON:-}
  [[ $python ]] || install_packages "$name"
  # Relative paths would not survive the change of folder.
  python=$(program_path "$python")
  TUTTI=$(program_path "$TUTTI")
  export PYTHONPATH=$root/trainer/python${PYTHONPATH:+:$PYTHONPATH}

  mkdir -p "runs/recipes/$name"
  cd "runs/recipes/$name" || exit
  if [[ ! -d data ]]; then
    rm -rf data.partial
    mkdir data.partial
    (cd data.partial && "$python" "$recipes/$name/make_${name}_data.py") || exit
    mv data.partial data
  fi
}

program_path() {
  local found
  found=$(type -P "$1") || { echo "recipe: error: '$1' is not a program" >&2 && exit 2; }
  realpath --no-symlinks "$found"
}

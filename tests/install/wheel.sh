#!/usr/bin/env bash
# Proves both ways to install with pip, each in a fresh virtual environment outside the checkout.
set -euo pipefail

project=$(dirname "$(dirname "$(dirname "$(readlink -f "$0")")")")

usage() {
  cat <<'END'
usage: tests/install/wheel.sh [--build FOLDER] [wheel|git]...    (default: both)

Each captures a PyTorch model and trains it on two ranks.
  wheel  The wheel of launch/wheel.sh, which gets --build. Of the system's libraries, the job may load only the basic ones.
  git    The last commit, which pip compiles from its file:// URL, without the CUDA module.
END
}

step() {
  local start=$SECONDS
  "${@:2}" >"$scratch/log" 2>&1 || { tail -n 40 "$scratch/log" >&2 && exit 1; }
  echo "== $1: $((SECONDS - start)) s"
}

# Installs into the environment $1 with the remaining arguments for pip.
install_in() {
  "$torch_python" -m venv "$scratch/$1"
  step "pip install ($1)" "$scratch/$1/bin/pip" install --no-cache-dir "${@:2}"
  du -sh "$scratch/$1"
  # PyTorch is lent, since PyPI's takes gigabytes.
  local site='import sysconfig; print(sysconfig.get_path("purelib"))'
  "$torch_python" -c "$site" >"$("$scratch/$1/bin/python" -c "$site")/torch.pth"
}

# The commands with the environment on the PATH, and the package without.
use() {
  PATH=$scratch/$1/bin:$PATH "$project/tests/install/train.sh"
  env --chdir="$(mktemp -d -p "$scratch")" "$scratch/$1/bin/python" "$project/tests/install/from_pip.py" "${@:2}"
}

prove_wheel() {
  step launch/wheel.sh "$project/launch/wheel.sh" "${build[@]}" "$scratch/dist"
  tail -n 1 "$scratch/log"
  install_in wheel --only-binary :all: "$scratch"/dist/*.whl
  use wheel --alone
}

prove_git() {
  install_in git "git+file://$project" --config-settings cmake.define.TUTTI_CUDA=OFF
  [[ ! -e $scratch/git/bin/mpirun ]] || { echo 'wheel.sh: error: a source build brought its own MPI' >&2 && exit 1; }
  use git
}

build=() ways=()
while (($#)); do
  case $1 in
    --build) (($# > 1)) && build=("$1" "$2") && shift ;;
    wheel | git) ways+=("$1") ;;
    -h | --help) usage && exit ;;
    *) false ;;
  esac || { usage >&2 && exit 2; }
  shift
done
((${#ways[@]})) || ways=(wheel git)

unset TUTTI PYTHONPATH
"$project/launch/install.sh" build
[[ ${TUTTI_TORCH_PYTHON:-} ]] || "$project/tests/fetch-torch.sh"
torch_python=${TUTTI_TORCH_PYTHON:-$project/build-torch/bin/python}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
for way in "${ways[@]}"; do "prove_$way"; done

#!/usr/bin/env bash
# Imports Fashion-MNIST to data/fashion-train.h5 and data/fashion-test.h5, unless they are there.
set -euo pipefail

root=$(dirname "$(dirname "$(readlink -f "$0")")")
tutti=${TUTTI:-$root/build/tutti}
source_folder=/usr/share/datasets/fashion-mnist

import_split() {
  local prefix=$source_folder/$1 out=$root/data/$2
  # An import's output appears only when complete, so a file that exists is whole.
  [[ ! -e $out ]] || return 0
  if ! command -v "$tutti" >/dev/null; then
    echo "fashion-mnist.sh: error: there is no program at $tutti. Run launch/build.sh first." >&2
    exit 1
  fi
  [[ -e $prefix-images-idx3-ubyte.gz ]] || "$root/launch/install.sh" data
  mkdir -p "$root/data"
  "$tutti" import idx --images "$prefix-images-idx3-ubyte.gz" --labels "$prefix-labels-idx1-ubyte.gz" --out "$out"
}

import_split train fashion-train.h5
import_split t10k fashion-test.h5

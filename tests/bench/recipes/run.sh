#!/usr/bin/env bash
# Compares recipes with their twins in plain PyTorch, and prints a Markdown table. See docs/recipes.md.
set -euo pipefail

if [[ ${1:-} == -* ]]; then
  echo 'usage: [SEEDS="0 1 2"] tests/bench/recipes/run.sh [NAME]...'
  exit
fi
(($#)) || set -- darcy forecast segmentation jets picker
read -ra seeds <<<"${SEEDS:-0 1 2}"
here=$(dirname "$(readlink -f "$0")")
# shellcheck source=/dev/null
source "$here/../../../configs/recipes/prepare.sh"

echo '| Recipe | Score | Tutti | PyTorch | Capture, s | Tutti, s | PyTorch, s | Ratio | With capture |'
echo '|---|---|--:|--:|--:|--:|--:|--:|--:|'
for name; do
  (
    prepare "$name" >&2
    export PYTHONPATH=$here/..:${recipes:?}:$recipes/$name:$PYTHONPATH
    "${python:?}" "$here/compare_recipe.py" "$name" "${seeds[@]}"
  )
done

#!/usr/bin/env bash
# What each recipe's run.sh does: installs, makes the data, captures the model, trains it and prints the score.
set -euo pipefail

if [[ $# == 0 || " $* " == *' --help '* || " $* " == *' -h '* ]]; then
  echo 'usage: configs/recipes/NAME/run.sh [--ranks N] [--set KEY=VALUE]...'
  echo 'Works in runs/recipes/NAME. TUTTI and TUTTI_RECIPE_PYTHON name an existing Tutti and Python.'
  exit
fi

# shellcheck source=/dev/null
source "$(dirname "$(readlink -f "$0")")/prepare.sh"
prepare "$1"
"${python:?}" "${recipes:?}/$1/capture_$1.py"
exec "$python" "$recipes/train_recipe.py" "$recipes/$1/run.yaml" "${@:2}"

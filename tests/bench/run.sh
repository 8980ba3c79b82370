#!/usr/bin/env bash
# Times Tutti beside PyTorch on the same cores, after setting up both. See --help.
set -euo pipefail

here=$(dirname "$(readlink -f "$0")")

# The options need only the standard library, so help and mistakes do not wait for the installs.
if [[ -x /usr/bin/python3 ]]; then
  help=$(/usr/bin/python3 "$here/options.py" "$@")
  [[ -z $help ]] || { echo "$help" && exit; }
fi

exec "$here/python.sh" "$here/compare.py" "$@"

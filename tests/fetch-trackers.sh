#!/usr/bin/env bash
# Makes build-trackers, a Python with the clients of MLflow and Weights & Biases. It is apart from build-tools because
# they need a newer protobuf than Debian's.
set -euo pipefail

if (($#)); then
  echo 'usage: tests/fetch-trackers.sh' >&2
  exit 2
fi
root=$(dirname "$(dirname "$(readlink -f "$0")")")
venv=$root/build-trackers

# With Alembic, the skinny client has MLflow's own SQLite store.
clients=(alembic==1.20.1 mlflow-skinny==3.19.0 wandb==0.32.0)
stamp="$(/usr/bin/python3 --version) ${clients[*]}"
[[ $(cat "$venv/installed" 2>/dev/null) != "$stamp" ]] || exit 0

"$root/launch/install.sh" venv
/usr/bin/python3 -m venv --clear --system-site-packages "$venv"
"$venv/bin/python" -m pip install --quiet --no-compile --no-warn-conflicts "${clients[@]}"
echo "$stamp" >"$venv/installed"

#!/usr/bin/env bash
# Makes build-trackers, a Python with the clients of MLflow and Weights & Biases. It is apart from build-tools because
# they need a newer protobuf than Debian's.
set -euo pipefail
(($# == 0)) || { echo 'usage: tests/fetch-trackers.sh' >&2 && exit 2; }
cd "$(dirname "$(readlink -f "$0")")/.."

# With Alembic, the skinny client has MLflow's own SQLite store.
launch/python-env.sh build-trackers --system-site-packages --no-compile --no-warn-conflicts \
  alembic==1.20.1 mlflow-skinny==3.19.0 wandb==0.32.0

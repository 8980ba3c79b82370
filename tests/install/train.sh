#!/usr/bin/env bash
# Imports a table and trains on two ranks, in a new folder, with the tutti and tutti-mpirun on the PATH.
# Given a command, it trains with `COMMAND run.yaml` instead.
set -euo pipefail

folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"

awk 'BEGIN {
  print "x,y,side"
  for (row = 0; row < 400; row++) print sin(row) "," cos(3 * row) "," (sin(row) > cos(3 * row) ? "below" : "above")
}' >table.csv
tutti import csv table.csv --label side --out table.h5 >/dev/null
cat >run.yaml <<'END'
data: {train: table.h5, validation: {fraction: 0.25}, input: {dataset: features}, target: {dataset: labels}, batch_size: 20}
model: [{linear: {units: 16}}, relu, {linear: {units: 2}}]
loss: cross_entropy
optimizer: {type: adam, lr: 0.02}
train: {epochs: 5}
output: out
END
(($#)) || set -- tutti-mpirun --ranks-per-node 2 --mpirun --oversubscribe train
"$@" run.yaml >log 2>&1 || { cat log && exit 1; }

accuracy=$(sed -nE '/"validation"/s/.*"accuracy": ?([0-9.]+).*/\1/p' out/metrics/rank-0.jsonl | tail -n 1)
steps=$(grep -c '"event": \?"iteration"' out/metrics/rank-1.jsonl)
echo "$(command -v "$1"): rank 1 took $steps steps, and the accuracy is $accuracy"
[[ -s out/model.safetensors && $steps == 75 && $accuracy =~ ^(1|0\.9) ]]

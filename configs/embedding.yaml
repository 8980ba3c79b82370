# A sparse table of a million rows, of which a sample names a few: a step costs what it touches, whatever the table holds.
# The data is yours to supply: ids.npy, with a row of ids for each sample, and labels.npy, with its class (0 or 1).
#   tutti import numpy ids.npy labels.npy --out data/clicks.h5
# To time it without any, on 32 ids a sample: tests/bench/run.sh embedding
data:
  train: data/clicks.h5
  input: {dataset: ids}
  target: {dataset: labels}
  batch_size: 512
model:
  - embedding: {rows: 1000000, width: 64, sparse: true}
  - mean_over_time
  - linear: {units: 64}
  - relu
  - linear: {units: 2}
loss: cross_entropy
optimizer: {type: adam, lr: 0.003}
train: {epochs: 2}
output: runs/embedding

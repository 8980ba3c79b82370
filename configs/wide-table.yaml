# A linear model with one weight for each id: a table of width 1, and 1,048,576 ids a batch at 256 a sample.
# The data is yours to supply: ids.npy, with a row of ids for each sample, and labels.npy, with its class (0 or 1).
#   tutti import numpy ids.npy labels.npy --out data/features.h5
# To time it without any: tests/bench/run.sh wide-table
data:
  train: data/features.h5
  input: {dataset: ids}
  target: {dataset: labels}
  batch_size: 4096
model:
  - embedding: {rows: 10000000, width: 1, sparse: true, init_std: 0.01}
  - mean_over_time
  - linear: {units: 2}
loss: cross_entropy
optimizer: {type: adam, lr: 0.03}
train: {epochs: 2}
output: runs/wide-table

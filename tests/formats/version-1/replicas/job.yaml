seed: 11
precision: fp64
data:
  train: train.h5
  validation: valid.h5
  input: {dataset: x}
  target: {dataset: y}
  batch_size: 8
model:
  - embedding: {rows: 12, width: 4, sparse: true}
  - mean_over_time
  - linear: {units: 5, bias: false}
  - batch_norm
  - tanh
  - linear: {units: 3}
loss: cross_entropy
optimizer: {type: adam, lr: 0.02}
sync: {average: parameters, every: 2, outer: true, compression: {type: powersgd, rank: 1}}
train: {epochs: 3}
checkpoint: {keep: 1}
log: {tensorboard: false}
output: out

seed: 5
precision: fp64
data:
  train: train.h5
  input: {dataset: x}
  target: {dataset: y}
  batch_size: 18
  memory: 24KiB
model:
  - linear: {units: 2}
loss: cross_entropy
optimizer: {type: sgd, lr: 0.01}
train: {epochs: 2}
checkpoint: {keep: 1}
log: {tensorboard: false}
output: out

seed: 7
precision: fp64
data:
  train: train.h5
  validation: {fraction: 0.25}
  input: {dataset: x, mean: auto, std: auto}
  target: {dataset: y, mean: auto, std: auto}
  batch_size: 6
model:
  - linear: {units: 1}
loss: mse
optimizer: {type: sgd, lr: 0.05, momentum: 0.5}
schedule: {type: cosine}
train: {epochs: 3}
checkpoint: {keep: 1}
log: {tensorboard: false}
output: out

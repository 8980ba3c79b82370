seed: 3
precision: fp64
data:
  train: "part-*.h5"
  validation: valid.h5
  input: {dataset: x, mean: auto, std: auto}
  target: {dataset: y}
  batch_size: 6
model:
  - gru: {units: 2}
  - last_step
  - linear: {units: 2}
loss: cross_entropy
optimizer: {type: sgd, lr: 0.1}
schedule: {type: step, step_size: 6}
train: {epochs: 3}
checkpoint: {keep: 1}
log: {tensorboard: false}
output: out

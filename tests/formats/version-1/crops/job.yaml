data:
  train: train.h5
  validation: valid.h5
  input: {dataset: features}
  target: {dataset: labels}
  augment: {crop: {size: [4, 1]}}
  batch_size: 2
model:
  - residual: {layers: [layer_norm]}
  - conv2d: {channels: 1, kernel: 1}
loss: mse
optimizer: {type: sgd, lr: 0.01}
train: {epochs: 2, early_stopping: {patience: 3}}
log: {tensorboard: false}
checkpoint: {keep: 1}
output: out

# A small convnet that passes 90% on Fashion-MNIST in about a minute on two cores.
data:
  train: data/fashion-train.h5
  validation: data/fashion-test.h5
  input: {dataset: images, shape: [1, 28, 28], mean: 72.9, std: 90.0}
  target: {dataset: labels}
  batch_size: 128
model:
  - conv2d: {channels: 32, kernel: 3, padding: 1}
  - relu
  - max_pool2d: {kernel: 2}
  - batch_norm
  - conv2d: {channels: 64, kernel: 3, padding: 1}
  - relu
  - max_pool2d: {kernel: 2}
  - batch_norm
  - flatten
  - dropout: {rate: 0.25}
  - linear: {units: 128}
  - relu
  - linear: {units: 10}
loss: cross_entropy
optimizer: {type: adamw, lr: 0.002, weight_decay: 0.05, no_decay: [biases, norms]}
schedule: {type: cosine, warmup: 100}
train: {epochs: 4}
log: {every: 200}
output: runs/quickstart

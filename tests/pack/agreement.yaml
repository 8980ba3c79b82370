# Smooth layers, SGD and no batch norm, so that devices and rank counts differ by rounding alone.
data:
  train: agreement.h5
  input: {dataset: images, shape: [1, 28, 28], mean: 127.5, std: 73.9}
  target: {dataset: labels}
  batch_size: 63
model:
  - conv2d: {channels: 16, kernel: 3, padding: 1}
  - tanh
  - avg_pool2d: {kernel: 2}
  - conv2d: {channels: 32, kernel: 3, stride: 2}
  - silu
  - flatten
  - dropout: {rate: 0.1}
  - linear: {units: 128}
  - gelu
  - linear: {units: 10}
loss: cross_entropy
optimizer: {type: sgd, lr: 0.02, momentum: 0.9}
train: {iterations: 30}

# One encoder with two heads, on Fashion-MNIST. One head gives the class, and the other rebuilds the image from 64 numbers.
# The field `image` is both the model's input and the second loss's target.
data:
  train: data/fashion-train.h5
  validation: data/fashion-test.h5
  fields:
    image: {dataset: images, shape: [1, 28, 28], mean: 72.9, std: 90.0}
    label: {dataset: labels}
  batch_size: 128
model:
  - conv2d: {channels: 16, kernel: 4, stride: 2, padding: 1, from: image}
  - relu
  - conv2d: {channels: 32, kernel: 4, stride: 2, padding: 1}
  - relu
  - flatten
  - linear: {units: 64}
  - relu: {name: code}

  - linear: {units: 10, name: kind}

  - linear: {units: 1568, from: code}
  - relu
  - reshape: {shape: [32, 7, 7]}
  - conv_transpose2d: {channels: 16, kernel: 4, stride: 2, padding: 1}
  - relu
  - conv_transpose2d: {channels: 1, kernel: 4, stride: 2, padding: 1, name: reconstruction}
losses:
  - {type: cross_entropy, output: kind, target: label}
  - {type: mse, output: reconstruction, target: image, weight: 2}
optimizer: {type: adam, lr: 0.002}
schedule: {type: cosine, warmup: 100}
train: {epochs: 4}
output: runs/autoencoder

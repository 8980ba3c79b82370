# A small vision transformer on Fashion-MNIST: 49 patches of 4x4 pixels, six pre-norm blocks of width 128.
data:
  train: data/fashion-train.h5
  validation: data/fashion-test.h5
  input: {dataset: images, shape: [1, 28, 28], mean: 72.9, std: 90.0}
  target: {dataset: labels}
  batch_size: 128
model:
  - conv2d: {channels: 128, kernel: 4, stride: 4}
  - reshape: {shape: [128, -1]}
  - transpose
  - position_embedding
  - repeat:
      times: 6
      layers:
        - residual:
            layers:
              - layer_norm
              - attention: {heads: 4}
        - residual:
            layers:
              - layer_norm
              - linear: {units: 512}
              - gelu
              - linear: {units: 128}
  - layer_norm
  - mean_over_time
  - linear: {units: 10}
loss: cross_entropy
optimizer: {type: adamw, lr: 0.001, weight_decay: 0.05, no_decay: [biases, norms], clip_norm: 1.0}
schedule: {type: cosine, warmup: 500}
train: {epochs: 20}
output: runs/vit-small

# ResNet-50 v1.5 (the stride is in the 3x3 convolution) on 224x224 images of 1,000 classes: 25,557,032 parameters.
# The data is yours to supply, as bytes. To time it without any: tests/bench/run.sh resnet50 --synthetic
data:
  train: data/imagenet-train.h5
  validation: data/imagenet-test.h5
  input: {dataset: images, shape: [3, 224, 224], mean: [123.7, 116.3, 103.5], std: [58.4, 57.1, 57.4]}
  target: {dataset: labels}
  batch_size: 128
model:
  - conv2d: {channels: 64, kernel: 7, stride: 2, padding: 3, bias: false}
  - batch_norm
  - relu
  - max_pool2d: {kernel: 3, stride: 2, padding: 1}
  - residual:
      layers:
        - conv2d: {channels: 64, kernel: 1, bias: false}
        - batch_norm
        - relu
        - conv2d: {channels: 64, kernel: 3, padding: 1, bias: false}
        - batch_norm
        - relu
        - conv2d: {channels: 256, kernel: 1, bias: false}
        - batch_norm
      shortcut:
        - conv2d: {channels: 256, kernel: 1, bias: false}
        - batch_norm
  - relu
  - repeat:
      times: 2
      layers:
        - residual:
            layers:
              - conv2d: {channels: 64, kernel: 1, bias: false}
              - batch_norm
              - relu
              - conv2d: {channels: 64, kernel: 3, padding: 1, bias: false}
              - batch_norm
              - relu
              - conv2d: {channels: 256, kernel: 1, bias: false}
              - batch_norm
        - relu
  - residual:
      layers:
        - conv2d: {channels: 128, kernel: 1, bias: false}
        - batch_norm
        - relu
        - conv2d: {channels: 128, kernel: 3, stride: 2, padding: 1, bias: false}
        - batch_norm
        - relu
        - conv2d: {channels: 512, kernel: 1, bias: false}
        - batch_norm
      shortcut:
        - conv2d: {channels: 512, kernel: 1, stride: 2, bias: false}
        - batch_norm
  - relu
  - repeat:
      times: 3
      layers:
        - residual:
            layers:
              - conv2d: {channels: 128, kernel: 1, bias: false}
              - batch_norm
              - relu
              - conv2d: {channels: 128, kernel: 3, padding: 1, bias: false}
              - batch_norm
              - relu
              - conv2d: {channels: 512, kernel: 1, bias: false}
              - batch_norm
        - relu
  - residual:
      layers:
        - conv2d: {channels: 256, kernel: 1, bias: false}
        - batch_norm
        - relu
        - conv2d: {channels: 256, kernel: 3, stride: 2, padding: 1, bias: false}
        - batch_norm
        - relu
        - conv2d: {channels: 1024, kernel: 1, bias: false}
        - batch_norm
      shortcut:
        - conv2d: {channels: 1024, kernel: 1, stride: 2, bias: false}
        - batch_norm
  - relu
  - repeat:
      times: 5
      layers:
        - residual:
            layers:
              - conv2d: {channels: 256, kernel: 1, bias: false}
              - batch_norm
              - relu
              - conv2d: {channels: 256, kernel: 3, padding: 1, bias: false}
              - batch_norm
              - relu
              - conv2d: {channels: 1024, kernel: 1, bias: false}
              - batch_norm
        - relu
  - residual:
      layers:
        - conv2d: {channels: 512, kernel: 1, bias: false}
        - batch_norm
        - relu
        - conv2d: {channels: 512, kernel: 3, stride: 2, padding: 1, bias: false}
        - batch_norm
        - relu
        - conv2d: {channels: 2048, kernel: 1, bias: false}
        - batch_norm
      shortcut:
        - conv2d: {channels: 2048, kernel: 1, stride: 2, bias: false}
        - batch_norm
  - relu
  - repeat:
      times: 2
      layers:
        - residual:
            layers:
              - conv2d: {channels: 512, kernel: 1, bias: false}
              - batch_norm
              - relu
              - conv2d: {channels: 512, kernel: 3, padding: 1, bias: false}
              - batch_norm
              - relu
              - conv2d: {channels: 2048, kernel: 1, bias: false}
              - batch_norm
        - relu
  - global_avg_pool
  - linear: {units: 1000}
loss: cross_entropy
optimizer: {type: sgd, lr: 0.05, momentum: 0.9, weight_decay: 0.0001}
schedule: {type: cosine, warmup: 5000}
train: {epochs: 90}
output: runs/resnet50

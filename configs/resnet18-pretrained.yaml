# ResNet-18 from the published weights of timm/resnet18.a1_in1k, with its 1,000 classes: 11,689,512 parameters.
# Give the path of its model.safetensors with --set init.weights=PATH. The data is yours to supply: RGB images as bytes,
# [3, height, width], best at 224x224. For 10 classes of your own, and to train the last layer alone, add:
#   --set model.9.linear.units=10 --set init.skip=fc --set freeze.except=fc
data:
  train: data/imagenet-train.h5
  input: {dataset: images, mean: [123.675, 116.28, 103.53], std: [58.395, 57.12, 57.375]}
  target: {dataset: labels}
  batch_size: 32
init:
  weights: weights/resnet18.safetensors
  rename: {"*.downsample": "*.shortcut"}
model:
  - conv2d: {name: conv1, channels: 64, kernel: 7, stride: 2, padding: 3, bias: false}
  - batch_norm: {name: bn1}
  - relu
  - max_pool2d: {kernel: 3, stride: 2, padding: 1}
  - sequential:
      name: layer1
      layers:
        - residual:
            name: "0"
            layers:
              - conv2d: {name: conv1, channels: 64, kernel: 3, padding: 1, bias: false}
              - batch_norm: {name: bn1}
              - relu
              - conv2d: {name: conv2, channels: 64, kernel: 3, padding: 1, bias: false}
              - batch_norm: {name: bn2}
        - relu: {name: relu0}
        - residual:
            name: "1"
            layers:
              - conv2d: {name: conv1, channels: 64, kernel: 3, padding: 1, bias: false}
              - batch_norm: {name: bn1}
              - relu
              - conv2d: {name: conv2, channels: 64, kernel: 3, padding: 1, bias: false}
              - batch_norm: {name: bn2}
        - relu: {name: relu1}
  - sequential:
      name: layer2
      layers:
        - residual:
            name: "0"
            layers:
              - conv2d: {name: conv1, channels: 128, kernel: 3, stride: 2, padding: 1, bias: false}
              - batch_norm: {name: bn1}
              - relu
              - conv2d: {name: conv2, channels: 128, kernel: 3, padding: 1, bias: false}
              - batch_norm: {name: bn2}
            shortcut:
              - conv2d: {channels: 128, kernel: 1, stride: 2, bias: false}
              - batch_norm
        - relu: {name: relu0}
        - residual:
            name: "1"
            layers:
              - conv2d: {name: conv1, channels: 128, kernel: 3, padding: 1, bias: false}
              - batch_norm: {name: bn1}
              - relu
              - conv2d: {name: conv2, channels: 128, kernel: 3, padding: 1, bias: false}
              - batch_norm: {name: bn2}
        - relu: {name: relu1}
  - sequential:
      name: layer3
      layers:
        - residual:
            name: "0"
            layers:
              - conv2d: {name: conv1, channels: 256, kernel: 3, stride: 2, padding: 1, bias: false}
              - batch_norm: {name: bn1}
              - relu
              - conv2d: {name: conv2, channels: 256, kernel: 3, padding: 1, bias: false}
              - batch_norm: {name: bn2}
            shortcut:
              - conv2d: {channels: 256, kernel: 1, stride: 2, bias: false}
              - batch_norm
        - relu: {name: relu0}
        - residual:
            name: "1"
            layers:
              - conv2d: {name: conv1, channels: 256, kernel: 3, padding: 1, bias: false}
              - batch_norm: {name: bn1}
              - relu
              - conv2d: {name: conv2, channels: 256, kernel: 3, padding: 1, bias: false}
              - batch_norm: {name: bn2}
        - relu: {name: relu1}
  - sequential:
      name: layer4
      layers:
        - residual:
            name: "0"
            layers:
              - conv2d: {name: conv1, channels: 512, kernel: 3, stride: 2, padding: 1, bias: false}
              - batch_norm: {name: bn1}
              - relu
              - conv2d: {name: conv2, channels: 512, kernel: 3, padding: 1, bias: false}
              - batch_norm: {name: bn2}
            shortcut:
              - conv2d: {channels: 512, kernel: 1, stride: 2, bias: false}
              - batch_norm
        - relu: {name: relu0}
        - residual:
            name: "1"
            layers:
              - conv2d: {name: conv1, channels: 512, kernel: 3, padding: 1, bias: false}
              - batch_norm: {name: bn1}
              - relu
              - conv2d: {name: conv2, channels: 512, kernel: 3, padding: 1, bias: false}
              - batch_norm: {name: bn2}
        - relu: {name: relu1}
  - global_avg_pool
  - linear: {name: fc, units: 1000}
loss: cross_entropy
optimizer: {type: adamw, lr: 0.0003, weight_decay: 0.01, no_decay: [biases, norms]}
schedule: {type: cosine}
train: {epochs: 5}
output: runs/resnet18-pretrained

# A U-Net that gives each pixel one of 3 classes. Each concat is one level: its empty branch is the skip connection,
# and the other goes down and comes back up. Images are [3, H, W] and masks [H, W], with H and W multiples of 8.
data:
  train: data/segmentation-train.h5
  validation: data/segmentation-test.h5
  input: {dataset: images, mean: 127.5, std: 64.0}
  target: {dataset: masks}
  batch_size: 16
model:
  - conv2d: {channels: 32, kernel: 3, padding: 1, bias: false}
  - group_norm: {groups: 8}
  - relu
  - conv2d: {channels: 32, kernel: 3, padding: 1, bias: false}
  - group_norm: {groups: 8}
  - relu
  - concat:
      branches:
        - []
        - - max_pool2d: {kernel: 2}
          - conv2d: {channels: 64, kernel: 3, padding: 1, bias: false}
          - group_norm: {groups: 8}
          - relu
          - conv2d: {channels: 64, kernel: 3, padding: 1, bias: false}
          - group_norm: {groups: 8}
          - relu
          - concat:
              branches:
                - []
                - - max_pool2d: {kernel: 2}
                  - conv2d: {channels: 128, kernel: 3, padding: 1, bias: false}
                  - group_norm: {groups: 8}
                  - relu
                  - conv2d: {channels: 128, kernel: 3, padding: 1, bias: false}
                  - group_norm: {groups: 8}
                  - relu
                  - concat:
                      branches:
                        - []
                        - - max_pool2d: {kernel: 2}
                          - conv2d: {channels: 256, kernel: 3, padding: 1, bias: false}
                          - group_norm: {groups: 8}
                          - relu
                          - conv2d: {channels: 256, kernel: 3, padding: 1, bias: false}
                          - group_norm: {groups: 8}
                          - relu
                          - conv_transpose2d: {channels: 128, kernel: 2, stride: 2}
                  - conv2d: {channels: 128, kernel: 3, padding: 1, bias: false}
                  - group_norm: {groups: 8}
                  - relu
                  - conv2d: {channels: 128, kernel: 3, padding: 1, bias: false}
                  - group_norm: {groups: 8}
                  - relu
                  - conv_transpose2d: {channels: 64, kernel: 2, stride: 2}
          - conv2d: {channels: 64, kernel: 3, padding: 1, bias: false}
          - group_norm: {groups: 8}
          - relu
          - conv2d: {channels: 64, kernel: 3, padding: 1, bias: false}
          - group_norm: {groups: 8}
          - relu
          - conv_transpose2d: {channels: 32, kernel: 2, stride: 2}
  - conv2d: {channels: 32, kernel: 3, padding: 1, bias: false}
  - group_norm: {groups: 8}
  - relu
  - conv2d: {channels: 32, kernel: 3, padding: 1, bias: false}
  - group_norm: {groups: 8}
  - relu
  - conv2d: {channels: 3, kernel: 1}
loss: cross_entropy
optimizer: {type: adamw, lr: 0.001, weight_decay: 0.01, no_decay: [biases, norms]}
schedule: {type: cosine, warmup: 100}
train: {epochs: 20}
output: runs/unet

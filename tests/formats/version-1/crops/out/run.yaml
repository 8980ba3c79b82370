data:
  train: train.h5
  validation: valid.h5
  input: {dataset: features, sample_axis: 0, channel_axis: 0, mean: 0.0, std: 1.0}
  target: {dataset: labels, sample_axis: 0, channel_axis: 0, mean: 0.0, std: 1.0}
  augment:
    crop: {size: [4, 1], padding: 0}
    fill: 0.0
  batch_size: 2
  samples: rows
  shuffle: true
  prefetch: 8
  memory: 4GiB
  threads: 4
  shuffle_window: all
  sample_shapes: {input: [1, 4, 1], target: [1, 4, 1]}
model:
  - residual:
      layers:
        - layer_norm: {eps: 1.0e-05, bias: true}
  - conv2d: {channels: 1, kernel: 1, stride: 1, padding: 0, dilation: 1, groups: 1, bias: true}
loss: {type: mse}
optimizer: {type: sgd, lr: 0.01, momentum: 0.0, nesterov: false, weight_decay: 0.0, no_decay: []}
train:
  epochs: 2
  early_stopping: {patience: 3, min_delta: 0.0}
  metric: loss
  on_nan: stop
log: {tensorboard: false, every: 100, metrics_every: 1, progress: auto}
checkpoint: {keep: 1, every: "10min", keep_best: true}
output: out
seed: 0
device: auto
gpu: {tf32: false, deterministic: false, graphs: true, bucket_size: 16MiB, collectives: auto}
precision: fp32
schedule: {type: constant, warmup: 0}
sync: {average: gradients, every: 1, warmup: 0, compression: none, outer: false, shard_optimizer: false, overlap: true, shared_memory: true, timeout: 600.0}

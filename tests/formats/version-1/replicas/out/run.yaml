seed: 11
precision: fp64
data:
  train: train.h5
  validation: valid.h5
  input: {dataset: "x", sample_axis: 0, channel_axis: 0, mean: 0.0, std: 1.0}
  target: {dataset: "y", sample_axis: 0, channel_axis: 0, one_hot: false, first_class: 0}
  batch_size: 8
  samples: rows
  shuffle: true
  prefetch: 8
  memory: 4GiB
  threads: 4
  shuffle_window: all
  sample_shapes: {input: [3], target: [1]}
model:
  - embedding: {rows: 12, width: 4, sparse: true, mask: false, init_std: 1.0}
  - mean_over_time
  - linear: {units: 5, bias: false}
  - batch_norm: {eps: 1.0e-05, momentum: 0.1, sync: false}
  - tanh
  - linear: {units: 3, bias: true}
loss: {type: cross_entropy, label_smoothing: 0.0}
optimizer: {type: adam, lr: 0.02, betas: [0.9, 0.999], eps: 1.0e-08, weight_decay: 0.0, no_decay: []}
sync:
  average: parameters
  every: 2
  outer: {lr: 0.7, momentum: 0.9}
  compression: {type: powersgd, rank: 1}
  warmup: 0
  shard_optimizer: false
  overlap: true
  shared_memory: true
  timeout: 600.0
train: {epochs: 3, time_limit: "0.001s", metric: loss, on_nan: stop}
checkpoint: {keep: 1, every: "10min", keep_best: true}
log: {tensorboard: false, every: 100, metrics_every: 1, progress: auto}
output: out
device: auto
gpu: {tf32: false, deterministic: false, graphs: true, bucket_size: 16MiB, collectives: auto}
schedule: {type: constant, warmup: 0}

seed: 7
precision: fp64
data:
  train: train.h5
  validation: {fraction: 0.25}
  input: {dataset: "x", sample_axis: 0, channel_axis: 0, mean: [5.012314856052399, 5.0847785870234175, 6.728463167945544], std: [1.1459886899929037, 1.5597002977613463, 2.290535975749574]}
  target: {dataset: "y", sample_axis: 0, channel_axis: 0, mean: 8.206989228725433, std: 3.603323085733537}
  batch_size: 6
  samples: rows
  shuffle: true
  prefetch: 8
  memory: 4GiB
  threads: 4
  shuffle_window: all
  sample_shapes: {input: [3], target: [1]}
  split_rows: 32
model:
  - linear: {units: 1, bias: true}
loss: {type: mse}
optimizer: {type: sgd, lr: 0.05, momentum: 0.5, nesterov: false, weight_decay: 0.0, no_decay: []}
schedule: {type: cosine, warmup: 0, min_lr: 0.0}
train: {epochs: 3, time_limit: "0.001s", metric: loss, on_nan: stop}
checkpoint: {keep: 1, every: "10min", keep_best: true}
log: {tensorboard: false, every: 100, metrics_every: 1, progress: auto}
output: out
device: auto
gpu: {tf32: false, deterministic: false, graphs: true, bucket_size: 16MiB, collectives: auto}
sync: {average: gradients, every: 1, warmup: 0, compression: none, outer: false, shard_optimizer: false, overlap: true, shared_memory: true, timeout: 600.0}

seed: 5
precision: fp64
data:
  train: train.h5
  input: {dataset: "x", sample_axis: 0, channel_axis: 0, mean: 0.0, std: 1.0}
  target: {dataset: "y", sample_axis: 0, channel_axis: 0, one_hot: false, first_class: 0}
  batch_size: 18
  memory: 24KiB
  samples: rows
  shuffle: true
  prefetch: 8
  threads: 4
  shuffle_window: 72
  shuffle_block: 5
  shuffle_lanes: 2
  sample_shapes: {input: [16], target: [1]}
model:
  - linear: {units: 2, bias: true}
loss: {type: cross_entropy, label_smoothing: 0.0}
optimizer: {type: sgd, lr: 0.01, momentum: 0.0, nesterov: false, weight_decay: 0.0, no_decay: []}
train: {epochs: 2, time_limit: "0.001s", metric: loss, on_nan: stop}
checkpoint: {keep: 1, every: "10min", keep_best: true}
log: {tensorboard: false, every: 100, metrics_every: 1, progress: auto}
output: out
device: auto
gpu: {tf32: false, deterministic: false, graphs: true, bucket_size: 16MiB, collectives: auto}
schedule: {type: constant, warmup: 0}
sync: {average: gradients, every: 1, warmup: 0, compression: none, outer: false, shard_optimizer: false, overlap: true, shared_memory: true, timeout: 600.0}

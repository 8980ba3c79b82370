seed: 3
precision: fp64
data:
  train: "part-*.h5"
  validation: valid.h5
  input: {dataset: "x", sample_axis: 0, channel_axis: 0, mean: [5.195601897935073, 4.952308138211568, 4.737838571270307, 5.301698470488191], std: [1.4646179685484981, 1.392373176191504, 1.2851827798471154, 1.6111746647196141]}
  target: {dataset: "y", sample_axis: 0, channel_axis: 0, one_hot: false, first_class: 0}
  batch_size: 6
  samples: rows
  shuffle: true
  prefetch: 8
  memory: 4GiB
  threads: 4
  shuffle_window: all
  sample_shapes: {input: [4, 2], target: [1]}
model:
  - gru: {units: 2, bidirectional: false, bias: true}
  - last_step: {bidirectional: false}
  - linear: {units: 2, bias: true}
loss: {type: cross_entropy, label_smoothing: 0.0}
optimizer: {type: sgd, lr: 0.1, momentum: 0.0, nesterov: false, weight_decay: 0.0, no_decay: []}
schedule: {type: step, step_size: 6, warmup: 0, gamma: 0.1}
train: {epochs: 3, time_limit: "0.001s", metric: loss, on_nan: stop}
checkpoint: {keep: 1, every: "10min", keep_best: true}
log: {tensorboard: false, every: 100, metrics_every: 1, progress: auto}
output: out
device: auto
gpu: {tf32: false, deterministic: false, graphs: true, bucket_size: 16MiB, collectives: auto}
sync: {average: gradients, every: 1, warmup: 0, compression: none, outer: false, shard_optimizer: false, overlap: true, shared_memory: true, timeout: 600.0}

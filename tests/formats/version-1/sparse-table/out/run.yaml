precision: fp64
data:
  train: train.h5
  validation: train.h5
  input: {dataset: ids, sample_axis: 0, channel_axis: 0, mean: 0.0, std: 1.0}
  target: {dataset: labels, sample_axis: 0, channel_axis: 0, one_hot: false, first_class: 0}
  batch_size: 6
  samples: rows
  shuffle: true
  prefetch: 8
  memory: 4GiB
  threads: 4
  shuffle_window: all
model:
  - embedding: {rows: 9, width: 2, sparse: true, mask: false, init_std: 1.0}
  - transpose: {axes: [1, 0]}
  - conv1d: {channels: 3, kernel: 2, bias: false, stride: 1, padding: 0, dilation: 1, groups: 1}
  - batch_norm: {sync: true, eps: 1.0e-05, momentum: 0.1}
  - dropout: {rate: 0.25}
  - flatten
  - linear: {units: 3, bias: true}
loss: {type: cross_entropy, label_smoothing: 0.0}
optimizer: {type: adam, lr: 0.01, eps: 0.001, betas: [0.9, 0.999], weight_decay: 0.0, no_decay: []}
schedule: {warmup: 5, type: constant}
sync: {every: 2, average: gradients, shared_memory: true, timeout: 600.0}
train: {iterations: 6, metric: loss, on_nan: stop}
checkpoint: {keep: 1, every: "10min", keep_best: true}
output: out
seed: 0
device: auto
gpu: {tf32: false, deterministic: false, graphs: true, bucket_size: 16MiB, collectives: auto}
log: {every: 100, metrics_every: 1, progress: auto}

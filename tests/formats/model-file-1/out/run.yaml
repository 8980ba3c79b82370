seed: 5
precision: fp64
model: {file: net.tutti, checksum: crc5542449b}
data:
  train: train.h5
  validation: valid.h5
  fields:
    x: {dataset: "x", sample_axis: 0, channel_axis: 0, mean: 0.0, std: 1.0}
    ids: {dataset: ids, sample_axis: 0, channel_axis: 0, mean: 0.0, std: 1.0}
    label: {dataset: label, sample_axis: 0, channel_axis: 0, one_hot: false, first_class: 0}
  batch_size: 8
  samples: rows
  shuffle: true
  prefetch: 8
  memory: 4GiB
  threads: 4
  shuffle_window: all
  sample_shapes: {x: [2, 4], ids: [2], label: []}
optimizer: {type: adam, lr: 0.02, betas: [0.9, 0.999], eps: 1.0e-08, weight_decay: 0.0, no_decay: []}
train: {epochs: 3, time_limit: "0.001s", metric: loss, on_nan: stop}
checkpoint: {keep: 1, every: "10min", keep_best: true}
log: {tensorboard: false, every: 100, metrics_every: 1, progress: auto}
output: out
device: auto
gpu: {tf32: false, deterministic: false, graphs: true, bucket_size: 16MiB, collectives: auto}
schedule: {type: constant, warmup: 0}
sync: {average: gradients, every: 1, warmup: 0, compression: none, outer: false, shard_optimizer: false, overlap: true, shared_memory: true, timeout: 600.0}

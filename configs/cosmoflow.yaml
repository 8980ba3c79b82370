# The CosmoFlow benchmark's network: four cosmological parameters from particle counts at four redshifts. Each file
# holds one sample: `full` [128, 128, 128, 4], channels last, and `unitPar` [4], from -1 to 1. The slope of 0.3 is the
# default of Keras, in which the benchmark is written. The input's scaling and the schedule are not the benchmark's.
data:
  train: data/cosmoflow/train/*.h5
  validation: data/cosmoflow/validation/*.h5
  samples: files
  input: {dataset: full, transpose: [3, 0, 1, 2], mean: auto, std: auto}
  target: {dataset: unitPar}
  batch_size_per_rank: 1
  prefetch: 4
model:
  - conv3d: {channels: 32, kernel: 3, padding: 1}
  - leaky_relu: {negative_slope: 0.3}
  - max_pool3d: {kernel: 2}
  - conv3d: {channels: 64, kernel: 3, padding: 1}
  - leaky_relu: {negative_slope: 0.3}
  - max_pool3d: {kernel: 2}
  - conv3d: {channels: 128, kernel: 3, padding: 1}
  - leaky_relu: {negative_slope: 0.3}
  - max_pool3d: {kernel: 2}
  - conv3d: {channels: 256, kernel: 3, padding: 1}
  - leaky_relu: {negative_slope: 0.3}
  - max_pool3d: {kernel: 2}
  - conv3d: {channels: 512, kernel: 3, padding: 1}
  - leaky_relu: {negative_slope: 0.3}
  - max_pool3d: {kernel: 2}
  - flatten
  - linear: {units: 128}
  - leaky_relu: {negative_slope: 0.3}
  - dropout: {rate: 0.5}
  - linear: {units: 64}
  - leaky_relu: {negative_slope: 0.3}
  - dropout: {rate: 0.5}
  - linear: {units: 4}
  - tanh
  - scale: {factor: 1.2}
loss: mse
optimizer: {type: sgd, lr: 0.001, momentum: 0.9}
schedule: {type: cosine, warmup: 500}
train: {epochs: 32}
output: runs/cosmoflow

precision: fp64
data: {train: train.h5, validation: train.h5, input: {dataset: ids}, target: {dataset: labels}, batch_size: 6}
model:
  - embedding: {rows: 9, width: 2, sparse: true}
  - transpose
  - conv1d: {channels: 3, kernel: 2, bias: false}
  - batch_norm: {sync: true}
  - dropout: {rate: 0.25}
  - flatten
  - linear: {units: 3}
loss: cross_entropy
optimizer: {type: adam, lr: 0.01, eps: 0.001}
schedule: {warmup: 5}
sync: {every: 2}
train: {iterations: 12}
checkpoint: {keep: 1}
output: out

seed: 5
precision: fp64
model: {file: net.tutti}
data:
  train: train.h5
  validation: valid.h5
  fields: {x: {dataset: x}, ids: {dataset: ids}, label: {dataset: label}}
  batch_size: 8
optimizer: {type: adam, lr: 0.02}
train: {epochs: 3}
checkpoint: {keep: 1}
log: {tensorboard: false}
output: out

# The samples come from train.cpp, so this names no files.
data:
  validation: {fraction: 0.1}
  input: {mean: auto, std: auto}
  batch_size: 64
model:
  - linear: {units: 64}
  - relu
  - linear: {units: 64}
  - relu
  - linear: {units: 3}
loss: cross_entropy
optimizer: {type: adam, lr: 0.01}
schedule: {type: cosine}
train: {epochs: 10}
output: runs/spiral

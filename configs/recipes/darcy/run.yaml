# A Fourier neural operator on Darcy flow. See docs/recipes.md.
model: {file: model.tutti}
data:
  train: data/train.h5
  validation: data/test.h5
  fields:
    permeability: {dataset: [permeability]}
    pressure: {dataset: [pressure], mean: auto, std: auto}
  batch_size: 32
optimizer: {type: adamw, lr: 0.008, weight_decay: 0.0001}
schedule: {type: cosine}
metrics: [relative_l2]
train: {epochs: 10, validate_every: 5 epochs, metric: relative_l2}
output: run

# A 3-D U-Net on patches of simulated CT scans. See docs/recipes.md.
model: {file: model.tutti}
data:
  train: data/train/*.h5
  validation: data/validation/*.h5
  samples: files
  fields:
    image: {dataset: [image], mean: 40, std: 40}
    label: {dataset: label}
  patches: {size: [32, 32, 32], per_sample: 4, foreground: {field: label, share: 0.75}}
  augment: {flip: all}
  batch_size: 4
optimizer: {type: adamw, lr: 0.01, weight_decay: 0.00001}
schedule: {type: linear}
metrics:
  - {type: dice, include_background: false}
train: {epochs: 10, validate_every: 5 epochs, metric: dice}
output: run

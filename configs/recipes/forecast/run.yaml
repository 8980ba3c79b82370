# A global forecast of simulated shallow water, three hours ahead. See docs/recipes.md.
model: {file: model.tutti}
data:
  train: {files: data/*.nc, where: {time: {below: 2002-01-01}}}
  validation: {where: {time: {from: 2002-01-01}}}
  fields:
    # The model is fed its own output, so both fields need the same scale.
    now: &state {dataset: [z, vo, d], steps: 0, mean: [98062, 0, 0], std: [2000, 0.000003, 0.000003]}
    future: {<<: *state, steps: [1, 2, 3]}
  batch_size: 4
optimizer: {type: adamw, lr: 0.01, betas: [0.9, 0.95], weight_decay: 0.01, clip_norm: 1}
schedule: {type: cosine, warmup: 20}
ema: {decay: 0.95}
metrics:
  - {type: rmse, by: [variable, lead_time], latitudes: [90, -90]}
train: {epochs: 4, validate_every: 2 epochs, metric: rmse/z/lead_3}
output: run

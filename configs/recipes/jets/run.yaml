# A flavour tagger on the ragged tracks of simulated jets. See docs/recipes.md.
model: {file: model.tutti}
data:
  train: data/train.h5
  validation: data/validation.h5
  fields:
    tracks:
      dataset: tracks
      field: [log_pt, deta, dphi, d0_sig, z0_sig]
      mean: auto
      std: auto
      pad_to: 16
      truncate: true
    origin: {dataset: tracks, field: origin, pad_to: 16, truncate: true}
    flavour: {dataset: jets, field: flavour}
  batch_size: 128
optimizer: {type: adamw, lr: 0.005, weight_decay: 0.01, no_decay: [biases, norms]}
schedule: {type: one_cycle, pct_start: 0.1}
metrics:
  - {type: roc_auc, output: flavour, target: flavour}
train: {epochs: 4, validate_every: 2 epochs, metric: roc_auc}
output: run

# PhaseNet on simulated earthquakes in SeisBench's layout. See docs/recipes.md.
model: {file: model.tutti}
data:
  train: {waveform: data/waveforms_train*.hdf5, picks: data/picks_train*.h5}
  validation: {waveform: data/waveforms_dev.hdf5, picks: data/picks_dev.h5}
  fields:
    waveform: {dataset: data/bucket0}
    picks: {dataset: features}
  batch_size: 16
optimizer: {type: adam, lr: 0.003}
schedule: {type: milestones, milestones: [3 epochs]}
train: {epochs: 4, metric: hit_rate, goal: max}
output: run

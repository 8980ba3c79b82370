# Two LSTM layers that predict the next byte. Any text will do, as files or folders of them:
#   tutti import text book.txt --context 64 --out data/text-64.h5
data:
  train: data/text-64.h5
  input: {dataset: tokens}
  target: {dataset: next}
  batch_size: 32
model:
  - embedding: {rows: 256, width: 64}
  - lstm: {units: 256}
  - lstm: {units: 256}
  - linear: {units: 256}
loss: cross_entropy
optimizer: {type: adam, lr: 0.002, clip_norm: 1.0}
train: {epochs: 1}
output: runs/byte-lstm

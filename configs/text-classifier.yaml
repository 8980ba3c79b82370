# Classifies a document by the mean of its words' vectors, padding left out. For more classes than two, raise `units`.
# The data comes from folders that have a subfolder of text files for each class:
#   tutti import documents reviews/train --out data/documents-train.h5
#   tutti import documents reviews/test --like data/documents-train.h5 --out data/documents-test.h5
data:
  train: data/documents-train.h5
  validation: data/documents-test.h5
  input: {dataset: tokens}
  target: {dataset: labels}
  batch_size: 64
model:
  - embedding: {rows: 50000, width: 64, padding_id: 0, mask: true, sparse: true, init_std: 0.02}
  - mean_over_time
  - dropout: {rate: 0.3}
  - linear: {units: 2}
loss: cross_entropy
optimizer: {type: adam, lr: 0.005}
train: {epochs: 5}
output: runs/text-classifier

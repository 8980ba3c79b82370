# GPT-2 with a context of 1,024 and tied output weights, without dropout: 124,439,808 parameters.
# The data is yours to supply: rows of 1,024 token ids below 50,257, and the same rows moved on by one token.
data:
  train: data/text-1024.h5
  input: {dataset: tokens}
  target: {dataset: next}
  batch_size_per_rank: 8
model:
  - embedding: {rows: 50257, width: 768, init_std: 0.02, name: tokens}
  - position_embedding: {steps: 1024}
  - repeat:
      times: 12
      layers:
        - residual:
            layers:
              - layer_norm
              - attention: {heads: 12, causal: true}
        - residual:
            layers:
              - layer_norm
              - linear: {units: 3072}
              - gelu: {approximate: tanh}
              - linear: {units: 768}
  - layer_norm
  - linear: {units: 50257, bias: false, tied_to: tokens}
loss: cross_entropy
optimizer: {type: adamw, lr: 0.0006, betas: [0.9, 0.95], weight_decay: 0.1, no_decay: [biases, norms], clip_norm: 1.0}
schedule: {type: cosine, warmup: 700, min_lr: 0.00006}
train: {epochs: 1}
output: runs/gpt2-124m

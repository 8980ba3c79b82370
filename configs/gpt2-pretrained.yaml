# GPT-2 from the published weights of openai-community/gpt2, without dropout: 124,439,808 parameters.
# Give the path of its model.safetensors with --set init.weights=PATH. The data is yours to supply: rows of up to 1,024
# ids from GPT-2's tokenizer, and the same rows moved on by one token.
data:
  train: data/text-1024.h5
  input: {dataset: tokens}
  target: {dataset: next}
  batch_size_per_rank: 2
init:
  weights: weights/gpt2.safetensors
  rename:
    h.*.ln_1: h.*.attn.norm
    h.*.attn.c_attn.weight: h.*.attn.self.in_proj_weight
    h.*.attn.c_attn.bias: h.*.attn.self.in_proj_bias
    h.*.attn.c_proj: h.*.attn.self.out_proj
    h.*.ln_2: h.*.mlp.norm
  transpose: [h.*.attn.self, h.*.mlp]  # the file has these matrices as [in, out]
  skip: [h.*.attn.bias]  # the causal mask
model:
  - embedding: {name: wte, rows: 50257, width: 768}
  - position_embedding: {name: wpe, steps: 1024}
  - repeat:
      name: h
      times: 12
      layers:
        - residual:
            name: attn
            layers:
              - layer_norm: {name: norm}
              - attention: {name: self, heads: 12, causal: true}
        - residual:
            name: mlp
            layers:
              - layer_norm: {name: norm}
              - linear: {name: c_fc, units: 3072}
              - gelu: {approximate: tanh}
              - linear: {name: c_proj, units: 768}
  - layer_norm: {name: ln_f}
  - linear: {name: lm_head, units: 50257, bias: false, tied_to: wte}
loss: cross_entropy
optimizer: {type: adamw, lr: 0.00003, weight_decay: 0.01, no_decay: [biases, norms], clip_norm: 1.0}
schedule: {type: linear}
train: {epochs: 1}
output: runs/gpt2-pretrained

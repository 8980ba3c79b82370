# Each case is part of a run file, over `defaults`. After a change here, run make.py.
#
# `samples` says how to draw each field. `normal`, `uniform` and `integers` give the shape of one sample, and
# integers stay `below` a number. `gaps` replaces some values, `padding` some whole steps, and `read` has keys of the field.

defaults:
  data: {batch_size: 4, shuffle: false}
  optimizer: {type: sgd, lr: 0.05}
  train: {epochs: 1}

cases:
  # Layers. A layer with weights comes first where it can, so that the gradients of the others' inputs count too.
  vectors:
    samples: {input: {normal: [5]}, target: {normal: [2]}}
    model:
      - linear: {units: 4}
      - concat:
          branches:
            - []
            - [relu]
            - [silu]
            - [tanh]
            - [sigmoid]
            - [gelu]
            - [gelu: {approximate: tanh}]
            - [linear: {units: 3, bias: false}, relu]
            - [layer_norm]
            - [batch_norm: {eps: 0.01}]
            # No other rate can agree with PyTorch, which draws other random numbers.
            - [dropout: {rate: 0}]
      - linear: {units: 2}
    loss: mse

  containers:
    samples: {input: {normal: [3]}, target: {normal: [2]}}
    model:
      - sequential: {name: stem, layers: [linear: {units: 4}, tanh]}
      - repeat: {times: 2, layers: [residual: {layers: [linear: {units: 4, name: inner}, gelu]}]}
      - residual: {layers: [linear: {units: 2}, relu], shortcut: [linear: {units: 2, bias: false}]}
    loss: mse

  shapes:
    samples: {input: {normal: [2, 3, 2]}, target: {normal: [3, 2]}}
    model:
      - conv2d: {channels: 2, kernel: 1}
      - transpose: {axes: [2, 0, 1]}
      - concat: {branches: [[], [tanh]], axis: -1}
      - concat: {branches: [[sigmoid], [conv2d: {channels: 2, kernel: 1}]], axis: 1}
      - reshape: {shape: [4, -1]}
      - transpose
      - linear: {units: 3}
      - transpose
      - linear: {units: 2}
    loss: mse

  signals:
    samples: {input: {normal: [2, 13]}, target: {normal: [1]}}
    model:
      - conv1d: {channels: 4, kernel: 3, stride: 2, padding: 1}
      - concat:
          branches:
            - [conv1d: {channels: 2, kernel: 2, dilation: 3, groups: 2, bias: false}, flatten]
            - [conv_transpose1d: {channels: 2, kernel: 3, stride: 2, padding: 1, output_padding: 1}, flatten]
            - [max_pool1d: {kernel: 3, stride: 2, padding: 1}, flatten]
            - [avg_pool1d: {kernel: 2}, flatten]
            - [upsample: {scale: 2, mode: linear}, flatten]
            - [batch_norm, relu, flatten]
            - [group_norm: {groups: 1}, global_max_pool]
      - linear: {units: 1}
    loss: mse

  convolutions:
    samples: {input: {normal: [3, 6, 5]}, target: {normal: [1]}}
    model:
      - conv2d: {channels: 4, kernel: 3, padding: 1}
      - relu
      - concat:
          branches:
            - [conv2d: {channels: 2, kernel: [3, 2], stride: [2, 1], padding: [1, 0]}, flatten]
            - [conv2d: {channels: 2, kernel: 2, dilation: [3, 2], groups: 2, bias: false}, flatten]
            - [conv2d: {channels: 4, kernel: 3, groups: 4}, flatten]
            - [conv2d: {channels: 1, kernel: 1, stride: 2}, flatten]
            - [conv_transpose2d: {channels: 1, kernel: 3, stride: [2, 1], padding: 2, output_padding: [1, 0]}, flatten]
            - [conv_transpose2d: {channels: 2, kernel: 2, dilation: 2, padding: 2, groups: 2, bias: false}, flatten]
      - linear: {units: 1}
    loss: mse

  # Enough channels for the CPU's fast convolutions.
  wide-convolution:
    samples: {input: {normal: [2, 8, 8]}, target: {normal: [1]}}
    model:
      - conv2d: {channels: 16, kernel: 1}
      - conv2d: {channels: 16, kernel: 3, padding: 1, bias: false}
      - batch_norm: {momentum: 0.3, sync: true}
      - silu
      - global_avg_pool
      - linear: {units: 1}
    loss: mse

  images:
    samples: {input: {normal: [2, 5, 4]}, target: {normal: [1]}}
    model:
      - conv2d: {channels: 4, kernel: 2}
      - concat:
          branches:
            - [max_pool2d: {kernel: 2}, flatten]
            - [max_pool2d: {kernel: 3, stride: [1, 2], padding: 1}, flatten]
            - [avg_pool2d: {kernel: [3, 2], stride: 2, padding: 1}, flatten]
            - [global_avg_pool]
            - [global_max_pool]
            - [batch_norm: {eps: 0.001}, relu, flatten]
            - [group_norm: {groups: 2, eps: 0.01}, flatten]
            - [conv2d: {channels: 1, kernel: 1}, upsample: {scale: [2, 3]}, flatten]
            - [conv2d: {channels: 1, kernel: 1}, upsample: {scale: [3, 2], mode: bilinear}, flatten]
      - linear: {units: 1}
    loss: mse

  volumes:
    samples: {input: {normal: [2, 3, 4, 3]}, target: {normal: [1]}}
    model:
      - conv3d: {channels: 2, kernel: [2, 3, 2], stride: [1, 2, 1], padding: [0, 1, 1]}
      - concat:
          branches:
            - [conv3d: {channels: 2, kernel: [1, 1, 2], dilation: 2, groups: 2, bias: false}, flatten]
            - [conv_transpose3d: {channels: 1, kernel: 2, stride: [2, 1, 1]}, flatten]
            - [max_pool3d: {kernel: 2}, flatten]
            - [avg_pool3d: {kernel: 2, padding: [1, 0, 1]}, flatten]
            - [upsample: {scale: [2, 1, 2], mode: trilinear}, flatten]
            - [batch_norm, tanh, global_avg_pool]
            - [group_norm: {groups: 2}, global_max_pool]
      - linear: {units: 1}
    loss: mse

  sequences:
    samples: {input: {normal: [5, 3]}, target: {normal: [1]}}
    model:
      - linear: {units: 4}
      - &sequence-layers
        concat:
          branches:
            - [lstm: {units: 2}, flatten]
            - [lstm: {units: 2, bidirectional: true, bias: false}, last_step: {bidirectional: true}]
            - [gru: {units: 2, bidirectional: true}, flatten]
            - [gru: {units: 3, bias: false}, last_step]
            - [attention: {heads: 2}, flatten]
            - [attention: {heads: 1, causal: true, bias: false}, flatten]
            - [position_embedding: {steps: 7}, layer_norm: {eps: 0.1, bias: false}, mean_over_time]
      - linear: {units: 1}
    loss: mse

  padded-values:
    samples: {input: {normal: [5, 3], padding: -1}, target: {normal: [1]}}
    model: [mask_padding: {value: -1}, linear: {units: 4}, *sequence-layers, linear: {units: 1}]
    loss: mse

  tied-table:
    samples: {input: {integers: [5], below: 6, padding: 0}, target: {integers: [5], below: 6}}
    model:
      - embedding: {rows: 6, width: 4, padding_id: 0, mask: true, name: table}
      - position_embedding
      - residual: {layers: [layer_norm, attention: {heads: 2, causal: true}]}
      - linear: {units: 6, tied_to: table}
    loss: cross_entropy

  tables:
    samples: {input: {integers: [4], below: 9, padding: 2}, target: {normal: [1]}}
    model: &tables
      - concat:
          branches:
            - [embedding: {rows: 9, width: 2}, flatten]
            - [embedding: {rows: 9, width: 2, padding_id: 2}, mean_over_time]
            - [embedding: {rows: 12, width: 3, sparse: true}, flatten]
            - [embedding: {rows: 9, width: 3, sparse: true, padding_id: 2, mask: true}, mean_over_time]
      - linear: {units: 1}
    loss: mse
    optimizer: {type: sgd, lr: 0.05, momentum: 0.9, weight_decay: 0.1}

  slopes:
    samples: {input: {normal: [2, 4, 3]}, target: {normal: [2]}}
    model:
      - conv2d: {channels: 3, kernel: 2}
      - leaky_relu: {negative_slope: 0.3}
      - flatten
      - linear: {units: 4}
      - leaky_relu
      - linear: {units: 2}
      - scale: {factor: 1.2}
    loss: mse

  # Losses.
  cross-entropy:
    samples: {input: &vector {normal: [4]}, target: &class {integers: [], below: 3}}
    model: &three-outputs [linear: {units: 3}]
    loss: cross_entropy

  cross-entropy-of-steps:
    samples: {input: {normal: [5, 2]}, target: {integers: [5], below: 3, gaps: -100}}
    model: *three-outputs
    loss: {type: cross_entropy, label_smoothing: 0.1, ignore_class: -100}

  cross-entropy-of-pixels:
    samples: {input: &image {normal: [2, 4, 3]}, target: &mask-with-gaps {integers: [4, 3], below: 3, gaps: 255}}
    model: &three-channels [conv2d: {channels: 3, kernel: 3, padding: 1}]
    loss: {type: cross_entropy, label_smoothing: 0.2, class_weights: [0.5, 2, 1.25], ignore_class: 255}

  binary-cross-entropy:
    samples: {input: *vector, target: {uniform: [3]}}
    model: *three-outputs
    loss: {type: binary_cross_entropy, pos_weight: 2.5}

  mse-with-missing-targets:
    samples: {input: *vector, target: {normal: [3], gaps: .nan, read: {fill: 0}}}
    model: *three-outputs
    loss: mse

  mae:
    samples: {input: *vector, target: {normal: [3]}}
    model: *three-outputs
    loss: mae

  huber:
    samples: {input: *vector, target: {normal: [3]}}
    model: *three-outputs
    loss: {type: huber, delta: 0.7}

  dice:
    samples: {input: *image, target: &mask {integers: [4, 3], below: 3}}
    model: *three-channels
    loss: dice

  dice-with-options:
    samples: {input: *image, target: *mask-with-gaps}
    model: *three-channels
    loss: {type: dice, smooth: 0.5, include_background: false, ignore_class: 255}

  dice-of-one-channel:
    samples: {input: {normal: [2, 2, 3, 2]}, target: {integers: [1, 2, 3, 2], below: 2}}
    model: [conv3d: {channels: 1, kernel: 1}]
    loss: {type: dice, smooth: 1}

  # Optimizers.
  sgd-momentum: &optimizer-case
    samples: {input: *vector, target: *class}
    model: [linear: {units: 3}, layer_norm, tanh, linear: {units: 3}]
    loss: cross_entropy
    train: {epochs: 3}
    optimizer: {type: sgd, lr: 0.1, momentum: 0.9, weight_decay: 0.05, no_decay: [biases]}
  sgd-nesterov:
    <<: *optimizer-case
    optimizer: {type: sgd, lr: 0.1, momentum: 0.8, nesterov: true, clip_norm: 0.5}
  adam:
    <<: *optimizer-case
    optimizer: {type: adam}
  adam-with-options:
    <<: *optimizer-case
    optimizer: {type: adam, lr: 0.02, betas: [0.8, 0.9], eps: 0.001, weight_decay: 0.1, no_decay: [norms]}
  adamw:
    <<: *optimizer-case
    optimizer: {type: adamw, lr: 0.02, weight_decay: 0.2, no_decay: [biases, norms], clip_norm: 0.5}
  rmsprop:
    <<: *optimizer-case
    optimizer: {type: rmsprop}
  rmsprop-with-options:
    <<: *optimizer-case
    optimizer: {type: rmsprop, lr: 0.005, alpha: 0.9, eps: 0.001, momentum: 0.5, weight_decay: 0.1}
  adam-on-sparse-tables:
    samples: {input: {integers: [4], below: 9, padding: 2}, target: {normal: [1]}}
    model: *tables
    loss: mse
    train: {epochs: 3}
    optimizer: {type: adam, lr: 0.02, betas: [0.8, 0.9], eps: 0.001, weight_decay: 0.1, clip_norm: 0.5}
  groups:
    samples: {input: {integers: [4], below: 9}, target: {normal: [1]}}
    model: [embedding: {rows: 9, width: 3, sparse: true}, flatten, linear: {units: 3}, layer_norm, linear: {units: 1}]
    loss: mse
    train: {epochs: 3}
    optimizer:
      type: adamw
      lr: 0.02
      eps: 0.001
      weight_decay: 0.1
      no_decay: [biases]
      groups: [{match: ["0"], lr: 0.05}, {match: ["2", 3.weight], lr: 0.004, weight_decay: 0.5}]
    schedule: {type: one_cycle, pct_start: 0.5, div_factor: 3, anneal_strategy: linear}
  lamb:
    <<: *optimizer-case
    optimizer: {type: lamb, lr: 0.02}
  lamb-with-options:
    <<: *optimizer-case
    optimizer:
      {type: lamb, lr: 0.05, betas: [0.8, 0.9], eps: 0.001, weight_decay: 0.1, no_decay: [biases], clip_norm: 0.5,
       groups: [{match: ["0"], lr: 0.01}]}
    schedule: {type: one_cycle, pct_start: 0.5}
  muon:
    samples: {input: {normal: [2, 4, 3]}, target: *class}
    model: [conv2d: {channels: 3, kernel: 2}, tanh, flatten, linear: {units: 2}, tanh, linear: {units: 5}, linear: {units: 3}]
    loss: cross_entropy
    train: {epochs: 3}
    optimizer: {type: muon, lr: 0.02, eps: 0.001, weight_decay: 0.1, adamw_for: ["6"]}
  muon-with-options:
    <<: *optimizer-case
    model: [linear: {units: 6}, layer_norm, tanh, linear: {units: 3}]
    optimizer:
      {type: muon, lr: 0.02, eps: 0.001, momentum: 0.8, nesterov: false, ns_steps: 3, adjust_lr_fn: original,
       clip_norm: 0.5, groups: [{match: [0.weight], lr: 0.05, weight_decay: 0.2}]}

  # Schedules, and the moving average. An epoch has two steps.
  milestones: &schedule-case
    <<: *optimizer-case
    train: {epochs: 7}
    schedule: {type: milestones, milestones: [1.5 epochs, 4 epochs], gamma: 0.3}
  exponential:
    <<: *schedule-case
    schedule: {type: exponential, gamma: 0.7, step_size: 3}
  one-cycle:
    <<: *schedule-case
    schedule: {type: one_cycle}
  cosine-restarts:
    <<: *schedule-case
    schedule: {type: cosine_restarts, warmup: 3, period: 1.5 epochs, period_factor: 2, min_lr: 0.01}
  warmup-stable-decay:
    <<: *schedule-case
    schedule: {type: wsd, warmup: 2 epochs, decay: 5, min_lr: 0.01}
  plateau:
    <<: *schedule-case
    train: {epochs: 10}
    schedule: {type: plateau, factor: 0.5, patience: 1, cooldown: 1, threshold: 0.3, min_lr: 0.02}
  moving-average:
    <<: *optimizer-case
    model: [linear: {units: 3}, batch_norm, tanh, linear: {units: 3}]
    ema: {decay: 0.8}

  # Named fields, branches and several losses.
  two-inputs-two-outputs:
    samples: {jet: *vector, image: *image, flavour: *class, energy: {normal: [1]}, weight: &weight {uniform: []}}
    model:
      - linear: {units: 3, from: jet, name: a}
      - conv2d: {channels: 2, kernel: 3, from: image}
      - flatten: {name: b}
      - concat: {from: [a, b, jet]}
      - tanh: {name: trunk}
      - linear: {units: 3, name: flavours}
      - linear: {units: 1, from: trunk, name: regression}
    losses:
      - {type: cross_entropy, output: flavours, target: flavour, sample_weight: weight}
      - {type: mse, output: regression, target: energy, weight: 0.5}

  joins:
    samples: {x: *image, gate: *image, target: {normal: [1, 4, 6]}}
    model:
      - conv2d: {channels: 2, kernel: 1, from: x, name: a}
      - relu: {name: b}
      - conv2d: {channels: 2, kernel: 3, padding: 1, from: gate, name: c}
      - multiply: {from: [a, c, gate], name: product}
      - multiply: {from: [b, b], name: square}
      - add: {from: [product, square, a, a, x], name: sum}
      - concat: {from: [sum, c], axis: -1}
      - conv2d: {channels: 1, kernel: 1}
    loss: {type: huber, weight: 0.25}

  scopes:
    samples: {x: *vector, target: {normal: [2]}}
    model:
      - sequential: {name: encoder, layers: [linear: {units: 3}, tanh, linear: {units: 3}, sigmoid]}
      - repeat:
          times: 2
          layers:
            - linear: {units: 3, name: inner}
            - tanh: {name: bent}
            - linear: {units: 3, from: x}
            - add: {from: [inner, bent, 2, encoder]}
      - concat: {from: [1, encoder.2]}
      - linear: {units: 2}
    loss: mse

  an-output-that-feeds-another:
    samples: {input: *vector, label: *class, target: {normal: [2]}}
    model: [linear: {units: 3, name: early}, relu, linear: {units: 2, name: late}]
    losses:
      - {type: mae, weight: 2}
      - {type: cross_entropy, output: early, target: label, weight: 0.3}
    optimizer: {type: adam, lr: 0.02, eps: 0.001, clip_norm: 0.5}

  masks-of-two-lengths:
    samples:
      words: {integers: [5], below: 6, padding: 0}
      series: {normal: [4, 2], padding: 0}
      tags: {integers: [5], below: 3}
      target: {normal: [1]}
    model:
      - embedding: {rows: 6, width: 2, padding_id: 0, mask: true, from: words, name: table}
      - mask_padding: {from: series}
      - gru: {units: 2, name: states}
      - lstm: {units: 3, from: table, name: tagged}
      - mean_over_time: {name: text}
      - last_step: {from: states, name: last}
      - concat: {from: [text, last]}
      - linear: {units: 1, name: value}
    losses:
      - {type: mse}
      - {type: cross_entropy, output: tagged, target: tags}

  a-weight-for-each-sample: &weighted-case
    samples: {input: *image, labels: *mask-with-gaps, target: {uniform: [3, 4, 3]}, weight: *weight}
    model: [conv2d: {channels: 3, kernel: 1, name: scores}, conv2d: {channels: 3, kernel: 1, from: input, name: values}]
    losses:
      - {type: cross_entropy, output: scores, target: labels, sample_weight: weight, ignore_class: 255}
      - {type: dice, output: scores, target: labels, sample_weight: weight, ignore_class: 255, weight: 1.5}
      - {type: mse, sample_weight: weight}
      - {type: mae, sample_weight: weight, weight: 0.5}
      - {type: huber, sample_weight: weight, delta: 0.5, name: robust}
      - {type: binary_cross_entropy, sample_weight: weight, pos_weight: 2}

  a-weight-for-each-target:
    <<: *weighted-case
    samples:
      input: *image
      labels: *mask-with-gaps
      target: {uniform: [3, 4, 3]}
      of_pixels: {uniform: [4, 3], gaps: 0}
      of_values: {uniform: [3, 4, 3], gaps: 0}
    losses:
      - {type: cross_entropy, output: scores, target: labels, sample_weight: of_pixels, ignore_class: 255, label_smoothing: 0.1}
      - {type: mse, sample_weight: of_values}
      - {type: binary_cross_entropy, sample_weight: of_values, weight: 0.5}

# HCTransformer's table III: the six pairs of EPIC-Kitchens, and their mean. The masks are of hands.
#   vda train --multirun --config configs/papers/hctransformer_table3.yaml root=DIR output=DIR
root: .
train.validation_share: 0
masks: {boxes: hands.csv, label: hand}
multirun:
  row:
    I3D / TA3N: &ta3n
      experiment: ta3n_paper
      backbone: i3d
      backbone.weights: ${root}/rgb_imagenet.pt
    I3D / source only: &source {<<: *ta3n, method: source_only, method.level: video, method.pooling: relations}
    I3D / DANN: {<<: *source, method: dann, method.weight: 1, method.smoothing: 0}
    I3D / JAN: {<<: *source, method: jan, method.weight: 1}
    I3D / HCTransformer:
      experiment: hctransformer_paper
      backbone.weights: ${root}/rgb_imagenet.pt
    I3D / target only:
      <<: *source
      source: ${target}
      lists.source: ${lists.target}
      lists.source_split: ${lists.target_split}
    learning two-stream I3D / MM-SADA: &mmsada
      experiment: method_alone
      method: mmsada
      backbone: i3d
      backbone.weights: ${root}/rgb_imagenet.pt
      backbone.frozen: false
      streams: [rgb, flow]
      flow.fusion: features
      flow.weights: ${root}/flow_imagenet.pt
      # The next row shares these, so that the gain over it is the method's.
      model: {hidden: 256, dropout: 0.5}
      train:
        epochs: 30
        min_steps: 400
        batch_size: 32
        optimizer: adamw
        lr: 0.001
        discriminator_lr_scale: 1.0
        momentum: 0.0
        weight_decay: 0.01
        max_grad_norm: 5.0
        schedule: cosine
        warmup: 0.05
    learning two-stream I3D / source only: {<<: *mmsada, method: source_only, method.level: video, method.pooling: mean}
    learning I3D / CoMix:
      experiment: method_alone
      method: comix
      backbone: i3d
      backbone.weights: ${root}/rgb_imagenet.pt
      backbone.frozen: false
  pair:
    D1 to D2: {experiment: epic_d1_d2}
    D1 to D3: {experiment: epic_d1_d3}
    D2 to D1: {experiment: epic_d2_d1}
    D2 to D3: {experiment: epic_d2_d3}
    D3 to D1: {experiment: epic_d3_d1}
    D3 to D2: {experiment: epic_d3_d2}
  seed: [0, 1, 2, 3, 4]
table:
  compare_with: [source only, TA3N]

# HCTransformer's table II: Kinetics to NEC-Drone. I3D is frozen, unless a block says that it learns.
#   vda train --multirun --config configs/papers/hctransformer_table2.yaml root=DIR output=DIR
root: .
experiment: kinetics_necdrone
train.validation_share: 0
multirun:
  row:
    I3D / TA3N: &ta3n
      experiment: ta3n_paper
      backbone: i3d
      backbone.weights: ${root}/rgb_imagenet.pt
    I3D / source only: &source {<<: *ta3n, method: source_only, method.level: video, method.pooling: relations}
    I3D / DANN: {<<: *source, method: dann, method.weight: 1, method.smoothing: 0}
    I3D / JAN: {<<: *source, method: jan, method.weight: 1}
    I3D / HCTransformer: &hctransformer
      experiment: hctransformer_paper
      backbone.weights: ${root}/rgb_imagenet.pt
    I3D / target only:
      <<: *source
      source: ${target}
      lists.source: ${lists.target}
      lists.source_split: ${lists.target_split}
    learning I3D / source only: &learning_source
      experiment: sava_paper
      backbone.weights: ${root}/rgb_imagenet.pt
      method: source_only
      method.level: clip
      method.pooling: mean
    learning I3D / TA3N: {<<: *ta3n, backbone.frozen: false}
    learning I3D / SAVA:
      experiment: sava_paper
      backbone.weights: ${root}/rgb_imagenet.pt
      method.align: attention
      method.order: both
      method.confidence: 0.8
    learning I3D / CO2A:
      experiment: method_alone
      method: co2a
      backbone: i3d
      backbone.weights: ${root}/rgb_imagenet.pt
      backbone.frozen: false
    learning I3D / HCTransformer: {<<: *hctransformer, backbone.frozen: false}
    learning I3D / DANN with 5 labels a class: # In place of SSDA, which has labels for 6% of the target: 35 of 560
      <<: *learning_source
      method: dann
      method.weight: 1
      method.smoothing: 0
      target_labels: ${target}
      lists.target_labels: ${lists.target}
      lists.labels_per_class: 5
  seed: [0, 1, 2, 3, 4]
table:
  compare_with: [source only, TA3N]
  published: # HCTransformer's text gives none of its own figures. These are from section 4.4 of the SAVA paper.
    - {row: I3D / TA3N, percent: 28.1, note: derived from SAVA's paper}
    - {row: learning I3D / source only, percent: 17.2, note: derived from SAVA's paper}
    - {row: learning I3D / SAVA, percent: 31.6, note: SAVA's paper}
    - {row: learning I3D / DANN with 5 labels a class, percent: 32.0, note: Choi et al.'s method in SAVA's paper}

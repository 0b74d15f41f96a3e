# What each of HCTransformer's parts gives. The first four rows are those that the background benchmark compares.
#   vda train --multirun --config configs/results/hctransformer_ablations.yaml --config configs/data/background.yaml root=DIR output=DIR
report: false
multirun:
  row:
    hctransformer: {method: hctransformer}
    no alignment: &unaligned
      method: hctransformer
      method.human_weight: 0
      method.context_weight: 0
      method.interaction_weight: 0
      method.video_weight: 0
    no alignment and the scene in the human tokens: {<<: *unaligned, method.dynamic_human: false}
    dann: {method: dann}
    the scene in the human tokens: {method: hctransformer, method.dynamic_human: false}
    the baseline's blocks keep their weights: {method: hctransformer, train.start_lr_scale: 1.0e-9}
    no prototypes: {method: hctransformer, method.prototypes: 0}
  seed: [0, 1, 2, 3, 4]
table:
  compare_with: [hctransformer]

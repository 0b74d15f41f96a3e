# @package _global_
# A method on the backbone's features alone, from random weights, and without self-training. It keeps its sizes and rates.
parts: { start: none, motion: 0.0, standardise: none, self_training: 0, keep: 0.5 }
method:
  remove_static: false # This and the next three are SAVA's.
  pretrain_on_target: true
  keep_clip_alignment: true
  min_class_overlap: 0.0
  self_attention: true # This and the next are HCTransformer's.
  dynamic_human: false

# @package _global_
method:
  _target_: vda_dist.methods.source_only.SourceOnly
  name: source_only
  level: video
  pooling: mean
train: # The optimiser under which this baseline is strongest on the development pairs.
  optimizer: sgd
  lr: 0.01
  weight_decay: 0.0001

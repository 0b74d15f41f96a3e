# @package _global_
defaults:
  - /adapting
  - _self_
method:
  _target_: vda_dist.methods.comix.CoMix
  name: comix
  mixing: 0.5
  temperature: 0.5
  confidence: 0.7
  mixing_weight: 0.7
  pseudo_label_weight: 0.07
  smoothing: 0.1
  affinity_width: 64
model:
  hidden: 128
  dropout: 0.1
train:
  epochs: 15
  min_steps: 200

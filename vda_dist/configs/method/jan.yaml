# @package _global_
defaults:
  - /adapting
  - _self_
method:
  _target_: vda_dist.methods.jan.Jan
  name: jan
  level: video
  pooling: mean
  weight: 1.0
train:
  epochs: 15
  min_steps: 200

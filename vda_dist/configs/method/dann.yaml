# @package _global_
defaults:
  - /adapting
  - _self_
method:
  _target_: vda_dist.methods.dann.Dann
  name: dann
  level: video
  pooling: mean
  weight: 1.0
  smoothing: 0.0
train:
  momentum: 0.0 # With momentum, the features and the discriminator chase each other in circles.
  epochs: 15
  min_steps: 200

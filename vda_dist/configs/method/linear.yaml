# @package _global_
# A linear classifier that is trained by gradient descent and has no way to adapt but the shared parts.
defaults:
  - /adapting
  - _self_
method:
  _target_: vda_dist.methods.linear.Linear
  name: linear
  smoothing: 0.2
model:
  dropout: 0.0
train:
  optimizer: sgd
  lr: 0.01
  weight_decay: 0.0001
  epochs: 15
  min_steps: 200

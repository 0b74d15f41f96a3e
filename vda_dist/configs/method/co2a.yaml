# @package _global_
defaults:
  - /adapting
  - _self_
method:
  _target_: vda_dist.methods.co2a.Co2a
  name: co2a
  temperature: 0.5
  source_weight: 1.0
  view_weight: 1.2
  inter_domain_weight: 2.0
  consistency_weight: 0.02
model:
  hidden: 128
train:
  epochs: 15
  min_steps: 200

# @package _global_
defaults:
  - /adapting
  - _self_
streams: [rgb, flow]
method:
  _target_: vda_dist.methods.mmsada.MmSada
  name: mmsada
  correspondence_weight: 5.0
  weight: 1.0
  align_lr_scale: 0.1
  head_hidden: 100
train:
  momentum: 0.0
  epochs: 15
  min_steps: 200

# @package _global_
backbone:
  name: tiny
  family: tiny
  weights: random
  frozen: false
  lr_scale: 1.0
sampling:
  clips: 3
  frames: 4
  stride: 2
  size: 32

# @package _global_
backbone:
  name: r3d_18
  family: torchvision
  architecture: r3d_18
sampling:
  clips: 4
  frames: 16
  stride: 2
  size: 112

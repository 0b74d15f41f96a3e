# @package _global_
backbone:
  name: mvit_v2_s
  family: torchvision
  architecture: mvit_v2_s
sampling:
  clips: 4
  frames: 16
  stride: 4
  size: 224

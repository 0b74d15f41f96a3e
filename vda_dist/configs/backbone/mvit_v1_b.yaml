# @package _global_
backbone:
  name: mvit_v1_b
  family: torchvision
  architecture: mvit_v1_b
sampling:
  clips: 4
  frames: 16
  stride: 4
  size: 224

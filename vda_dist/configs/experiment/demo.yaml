# @package _global_
# For the videos that `vda demo` generates.
defaults:
  - override /backbone: tiny
sampling:
  flip: false # A mirror would turn "left" into "right".
  clips: 3
  frames: 3
train:
  steps: 300
  batch_size: 16
  optimizer: adamw
  lr: 0.003
model:
  hidden: 64
  dropout: 0.1

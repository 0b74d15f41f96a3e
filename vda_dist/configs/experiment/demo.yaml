# @package _global_
# For the videos that `vda demo` generates. Every method gets the same optimiser.
defaults:
  - override /backbone: tiny
sampling:
  flip: false # A mirror would turn "left" into "right".
  clips: 2
  frames: 3
  stride: 4
train:
  steps: 300
  batch_size: 16
  optimizer: adamw
  lr: 0.003
  momentum: 0.5
  weight_decay: 0.01
model:
  hidden: 64
  dropout: 0.1
masks:
  boxes: boxes.csv
  key_frames: 24

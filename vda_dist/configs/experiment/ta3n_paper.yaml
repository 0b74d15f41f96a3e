# @package _global_
# The settings in script_train_val.sh of TA3N's authors (github.com/cmhungsteve/TA3N), from UCF to HMDB.
# Add ta3n_from_hmdb for the other way.
defaults:
  - override /backbone: resnet101.tv_in1k
  - override /method: ta3n
backbone:
  frozen: true
  views: 1 # Its features are made once, of each segment's middle and with a centre crop.
sampling:
  clips: 5
  size: 224
method:
  relation_hidden: 256
  frame_reversal: 0.5
  relation_reversal: 0.75
  video_reversal: 0.75
  entropy_weight: 0.003
  normalise: false
  ramp: false
  init_std: 0.001
model:
  hidden: 512
  dropout: 0.5
parts: { start: none, motion: 0.0, standardise: none, self_training: 0 }
train:
  epochs: 30
  min_steps: 1
  batch_size: 128 # Its authors scale the target's batch by the domains' sizes. Here both have this one.
  optimizer: nesterov
  lr: 0.03
  discriminator_lr_scale: 1.0
  momentum: 0.9
  weight_decay: 0.0001
  max_grad_norm: 20
  schedule: inverse
  warmup: 0.0

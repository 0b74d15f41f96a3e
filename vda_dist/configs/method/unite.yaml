# @package _global_
# The default recipe, and then fine-tuning with that as the teacher. docs/methods.md describes it.
defaults:
  - vda
  - _self_
method:
  _target_: vda_dist.methods.unite.Unite
  name: unite
  mask_ratio: 0.5
  target_weight: 1.0
  confidence: 0.0
  smoothing: 0.0
backbone:
  frozen: false
  lora: 8
  lr_scale: 1.0
train:
  optimizer: adamw
  lr: 0.001
  weight_decay: 0.05
  epochs: 2
  min_steps: 50
  batch_size: 16
  warmup: 0.2

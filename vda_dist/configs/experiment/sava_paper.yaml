# @package _global_
# Section 4.2 of the SAVA paper. Add backbone.weights=FILE, and method.confidence=0.8 for a Kinetics source.
# method.align and method.order are left to the method, as they alone tell method=adda from method=sava.
defaults:
  - override /backbone: i3d
  - override /method: sava
backbone:
  frozen: false
  lr_scale: 1.0
sampling:
  clips: 4
  frames: 16
  stride: 1
  size: 224
method:
  adapter: false
  remove_static: false
  pooling: scores
  pretrain_on_target: true
  order_threshold: 1.0
  order_clips: 3
  order_hidden: 512
  order_weight: 1.0 # The paper gives none.
  crop_apart: true # The paper does not say.
  attention: gru
  attention_hidden: 1024
  confidence: 0.96
  importance_smoothing: 0.0
  importance_folds: 1
  attention_bias: true
  train_attention: false # The paper allows either.
  discriminator_layers: 4
  discriminator_hidden: 4096
  adversarial_weight: 1.0
  min_class_overlap: 0.0
  smoothing: 0.0
  align_lr_scale: 1.0
  keep_clip_alignment: true
  shares: { order: 1, clip_source: 1, attention: 1, clip_align: 1, video_source: 1, video_align: 1 }
model:
  hidden: 256 # Of the baselines. SAVA has no such layer without its adapter.
  dropout: 0.5 # The paper gives none.
parts: { start: none, motion: 0.0, standardise: none, self_training: 0 }
train:
  epochs: 40 # For each stage.
  min_steps: 1
  batch_size: 72
  optimizer: sgd
  lr: 0.01
  discriminator_lr_scale: 1.0
  momentum: 0.9
  weight_decay: 1.0e-7
  max_grad_norm: 0.0
  schedule: step
  milestones: [0.05, 0.25] # After epochs 2 and 10.
  warmup: 0.0

# @package _global_
# Sized for a small data set on a small machine. experiment=sava_paper has the published settings.
defaults:
  - /adapting
  - _self_
method:
  _target_: vda_dist.methods.sava.stages.Sava
  name: sava
  adapter: true
  remove_static: true
  align: attention
  pooling: features
  order: both
  pretrain_on_target: false
  order_threshold: 0.6
  order_weight: 0.1
  order_clips: 3
  order_hidden: 128
  crop_apart: true
  attention: gru
  attention_hidden: 64
  confidence: 0.8
  importance_smoothing: 0.1
  importance_folds: 5
  attention_bias: true
  train_attention: false
  discriminator_layers: 2
  discriminator_hidden: 256
  adversarial_weight: 1.0
  min_class_overlap: 0.7
  smoothing: 0.0
  align_lr_scale: 0.3
  keep_clip_alignment: false
  shares:
    order: 0.3
    clip_source: 0.5
    attention: 0.15
    clip_align: 0.5
    video_source: 0.4
    video_align: 0.3
train:
  momentum: 0.0 # With momentum, the encoder and the discriminator chase each other in circles.
  epochs: 15
  min_steps: 200

# @package _global_
# Tuned on the development pairs. experiment=ta3n_paper has the published settings.
defaults:
  - /adapting
  - _self_
method:
  _target_: vda_dist.methods.ta3n.Ta3n
  name: ta3n
  relation_hidden: 128
  frame_reversal: 0.5
  relation_reversal: 0.75
  video_reversal: 0.75
  entropy_weight: 0.003
  normalise: true
  ramp: true
  init_std: null
model:
  hidden: 128
train:
  discriminator_lr_scale: 5.0 # Slower discriminators fall behind, and the result then depends on the seed.
  momentum: 0.0
  weight_decay: 0.0001
  max_grad_norm: 20
  warmup: 0.0
  epochs: 15
  min_steps: 200

# @package _global_
# Adversarial discriminative domain adaptation (Tzeng et al., CVPR 2017) on clips: SAVA's baseline.
defaults:
  - sava
  - _self_
method:
  name: adda
  align: clip
  order: none

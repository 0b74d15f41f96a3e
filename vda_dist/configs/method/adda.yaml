# @package _global_
# Adversarial discriminative domain adaptation (Tzeng et al., CVPR 2017) on clips: SAVA's baseline.
defaults:
  - sava
  - _self_
method:
  name: adda
  align: clip
  order: none
  shares: { clip_source: 0.75 } # It has no later stage on the source.

# @package _global_
backbone:
  name: xclip
  family: xclip
  architecture: vit_base_patch32_clip_quickgelu_224.openai
  weights: microsoft/xclip-base-patch32
  views: 1
sampling:
  clips: 8

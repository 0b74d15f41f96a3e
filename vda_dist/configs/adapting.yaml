# @package _global_
# What every method that adapts by gradient steps shares, so that they differ in how they adapt and in nothing else.
parts:
  start: baseline
  motion: 1.0
  standardise: domain
  self_training: 3
  keep: 1.0

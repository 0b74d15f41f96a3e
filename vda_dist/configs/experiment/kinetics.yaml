# @package _global_
# All of Kinetics-400 as the source. Paths start from `root`. Add target=, and classes= to keep only some.
source: k400/train
lists:
  source: k400/annotations/train.csv
train:
  batch_size: 256
  epochs: 10
  validation_share: 0.01
  checkpoint_every: 1000
  log_every: 50

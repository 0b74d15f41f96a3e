# @package _global_
# HMDB51 to UCF101, on the 12 shared classes of each one's first split. Paths start from `root`.
source: hmdb51_org
target: UCF-101
test: UCF-101
classes: ucf_hmdb
lists:
  source: testTrainMulti_7030_splits
  source_split: train
  target: ucfTrainTestlist/trainlist01.txt
  test: ucfTrainTestlist/testlist01.txt
  select_target: true

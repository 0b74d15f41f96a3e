# @package _global_
# UCF101 to HMDB51, on the 12 shared classes of each one's first split. Paths start from `root`.
source: UCF-101
target: hmdb51_org
test: hmdb51_org
classes: ucf_hmdb
lists:
  source: ucfTrainTestlist/trainlist01.txt
  target: testTrainMulti_7030_splits
  target_split: train
  test: testTrainMulti_7030_splits
  test_split: test
  select_target: true

# @package _global_
# EPIC-Kitchens, from kitchen P01 to P22, on 8 verbs. Paths start from `root`.
source: videos
target: videos
test: videos
classes: epic_verbs
lists: {source: D2_train.csv, target: D3_train.csv, test: D3_test.csv}

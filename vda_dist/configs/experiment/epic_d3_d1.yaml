# @package _global_
# EPIC-Kitchens, from kitchen P22 to P08, on 8 verbs. Paths start from `root`.
source: videos
target: videos
test: videos
classes: epic_verbs
lists: {source: D3_train.csv, target: D1_train.csv, test: D1_test.csv}

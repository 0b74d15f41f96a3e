# @package _global_
# EPIC-Kitchens, from kitchen P08 to P01, on 8 verbs. Paths start from `root`.
source: videos
target: videos
test: videos
classes: epic_verbs
lists: {source: D1_train.csv, target: D2_train.csv, test: D2_test.csv}

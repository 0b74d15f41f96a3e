# @package _global_
# Kinetics to NEC-Drone, on their 7 shared classes, from lists in TA3N's form. Paths start from `root`.
source: kinetics
target: necdrone
test: necdrone
classes: kinetics_necdrone
lists:
  source: list_kinetics_train_kinetics_necdrone-feature.txt
  target: list_necdrone_train_kinetics_necdrone-feature.txt
  test: list_necdrone_test_kinetics_necdrone-feature.txt
train:
  balance: true # Several Kinetics classes are joined into some of these, and one into others.

# What each of SAVA's parts adds. The background benchmark is configs/data/background.yaml.
#   vda train --multirun --config configs/results/sava_ablations.yaml --config configs/data/pairs.yaml root=DIR output=DIR
report: false
method: sava
multirun:
  row:
    no adversarial or order loss: {method.adversarial_weight: 0, method.order: none}
    the same without the baseline: {method.adversarial_weight: 0, method.order: none, parts.start: none, parts.self_training: 0}
    no order loss: {method.order: none}
    no order test: {method.order_threshold: 1}
    no adversary: {method.adversarial_weight: 0}
    no attention: {method.align: mean}
    mean appearance kept: {method.remove_static: false}
    sava: {method.order: both}
  seed: [0, 1, 2, 3, 4]
table:
  compare_with: [no adversarial or order loss]

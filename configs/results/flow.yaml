# What optical flow adds to a frozen ResNet-18.
#   vda train --multirun --config configs/results/flow.yaml --config configs/data/benchmarks.yaml root=DIR output=DIR
backbone: resnet18
report: false
multirun:
  row:
    source_only: {method: source_only, train.lr: 0.01}
    dann: {method: dann, experiment: method_alone}
    ta3n: {method: ta3n, experiment: method_alone}
    vda: {method: vda}
  input:
    RGB: {streams: [rgb]}
    flow: {streams: [flow]}
    both by features: {streams: [rgb, flow]}
    both by scores: {streams: [rgb, flow], flow.fusion: scores}
  seed: [0, 1, 2, 3, 4]
table:
  compare_with: [RGB]

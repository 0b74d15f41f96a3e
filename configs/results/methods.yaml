# Every method on the default backbone's frozen features. "shared parts" is DANN with its adversary switched off.
#   vda train --multirun --config configs/results/methods.yaml --config configs/data/pairs.yaml root=DIR output=DIR
report: false
multirun:
  row:
    baseline: {method: baseline}
    source_only: {method: source_only}
    vda: {method: vda}
    shared parts: {method: dann, method.weight: 0}
    linear: {method: linear}
    dann: {method: dann}
    jan: {method: jan}
    ta3n: {method: ta3n}
    comix: {method: comix}
    co2a: {method: co2a}
    adda: {method: adda}
    sava: {method: sava}
    hctransformer: {method: hctransformer}
  seed: [5, 6, 7, 8, 9]
table:
  compare_with: [baseline, shared parts]

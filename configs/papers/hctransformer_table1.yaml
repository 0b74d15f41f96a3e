# HCTransformer's table I: UCF to HMDB, and back. Backbones are frozen, unless a block says that they learn.
#   vda train --multirun --config configs/papers/hctransformer_table1.yaml root=DIR output=DIR
root: .
train.validation_share: 0
multirun:
  row:
    ResNet-101 / source only: &resnet_source
      experiment: ta3n_paper
      method: source_only
      method.level: video
      method.pooling: relations
    ResNet-101 / DANN:
      <<: *resnet_source
      method: dann
      method.weight: 1
      method.smoothing: 0
    ResNet-101 / JAN: {<<: *resnet_source, method: jan, method.weight: 1}
    ResNet-101 / TA3N: {experiment: ta3n_paper}
    ResNet-101 / HCTransformer: {experiment: hctransformer_paper, backbone: resnet101.tv_in1k}
    ResNet-101 / target only:
      <<: *resnet_source
      source: ${target}
      lists.source: ${lists.target}
      lists.source_split: ${lists.target_split}
    I3D / TA3N: &ta3n
      experiment: ta3n_paper
      backbone: i3d
      backbone.weights: ${root}/rgb_imagenet.pt
    I3D / source only: &source {<<: *ta3n, method: source_only, method.level: video, method.pooling: relations}
    I3D / DANN: {<<: *source, method: dann, method.weight: 1, method.smoothing: 0}
    I3D / JAN: {<<: *source, method: jan, method.weight: 1}
    I3D / HCTransformer: &hctransformer
      experiment: hctransformer_paper
      backbone.weights: ${root}/rgb_imagenet.pt
    I3D / target only:
      <<: *source
      source: ${target}
      lists.source: ${lists.target}
      lists.source_split: ${lists.target_split}
    learning I3D / source only:
      experiment: sava_paper
      backbone.weights: ${root}/rgb_imagenet.pt
      method: source_only
      method.level: clip
      method.pooling: mean
    learning I3D / SAVA:
      experiment: sava_paper
      backbone.weights: ${root}/rgb_imagenet.pt
      method.align: attention
      method.order: both
    learning I3D / CoMix: &other
      experiment: method_alone
      method: comix
      backbone: i3d
      backbone.weights: ${root}/rgb_imagenet.pt
      backbone.frozen: false
    learning I3D / CO2A: {<<: *other, method: co2a}
    two-stream I3D / source only:
      <<: *source
      streams: [rgb, flow]
      flow.fusion: scores
      flow.weights: ${root}/flow_imagenet.pt
    two-stream I3D / HCTransformer:
      <<: *hctransformer
      streams: [rgb, flow]
      flow.fusion: scores
      flow.weights: ${root}/flow_imagenet.pt
    learning two-stream I3D / MM-SADA:
      <<: *other
      method: mmsada
      streams: [rgb, flow]
      flow.fusion: features
      flow.weights: ${root}/flow_imagenet.pt
    # The text names these families, and not their sizes. The first three are trained on ImageNet, the rest on Kinetics.
    DeiT / source only: {<<: *resnet_source, backbone: deit_base_patch16_224.fb_in1k}
    DeiT / TA3N: {experiment: ta3n_paper, backbone: deit_base_patch16_224.fb_in1k}
    DeiT / HCTransformer: {experiment: hctransformer_paper, backbone: deit_base_patch16_224.fb_in1k}
    Swin / source only: {<<: *resnet_source, backbone: swin_base_patch4_window7_224.ms_in1k}
    Swin / TA3N: {experiment: ta3n_paper, backbone: swin_base_patch4_window7_224.ms_in1k}
    Swin / HCTransformer: {experiment: hctransformer_paper, backbone: swin_base_patch4_window7_224.ms_in1k}
    MViTv2 of images / source only: {<<: *resnet_source, backbone: mvitv2_small.fb_in1k}
    MViTv2 of images / TA3N: {experiment: ta3n_paper, backbone: mvitv2_small.fb_in1k}
    MViTv2 of images / HCTransformer: {experiment: hctransformer_paper, backbone: mvitv2_small.fb_in1k}
    MViTv1 / source only: {<<: *resnet_source, backbone: mvit_v1_b}
    MViTv1 / TA3N: {experiment: ta3n_paper, backbone: mvit_v1_b}
    MViTv1 / HCTransformer: {experiment: hctransformer_paper, backbone: mvit_v1_b}
    MViTv2 / source only: {<<: *resnet_source, backbone: mvit_v2_s}
    MViTv2 / TA3N: {experiment: ta3n_paper, backbone: mvit_v2_s}
    MViTv2 / HCTransformer: {experiment: hctransformer_paper, backbone: mvit_v2_s}
  pair:
    UCF to HMDB: {experiment: ucf_hmdb}
    HMDB to UCF: {experiment: [hmdb_ucf, ta3n_from_hmdb]}
  seed: [0, 1, 2, 3, 4]
table:
  compare_with: [source only, TA3N]
  published: # HCTransformer's text gives none of its own figures.
    # From table 3 of the TA3N paper, as webpage/SOTA_large.png of github.com/cmhungsteve/TA3N shows it
    - {row: ResNet-101 / source only, pair: UCF to HMDB, percent: 71.67, note: TA3N's paper}
    - {row: ResNet-101 / source only, pair: HMDB to UCF, percent: 73.91, note: TA3N's paper}
    - {row: ResNet-101 / DANN, pair: UCF to HMDB, percent: 74.44, note: TA3N's paper}
    - {row: ResNet-101 / DANN, pair: HMDB to UCF, percent: 74.44, note: TA3N's paper}
    - {row: ResNet-101 / JAN, pair: UCF to HMDB, percent: 74.72, note: TA3N's paper}
    - {row: ResNet-101 / JAN, pair: HMDB to UCF, percent: 79.69, note: TA3N's paper}
    - {row: ResNet-101 / TA3N, pair: UCF to HMDB, percent: 78.33, note: TA3N's paper}
    - {row: ResNet-101 / TA3N, pair: HMDB to UCF, percent: 81.79, note: TA3N's paper}
    - {row: ResNet-101 / target only, pair: UCF to HMDB, percent: 82.78, note: TA3N's paper}
    - {row: ResNet-101 / target only, pair: HMDB to UCF, percent: 94.92, note: TA3N's paper}
    # From section 4.4 of the SAVA paper
    - {row: I3D / TA3N, pair: UCF to HMDB, percent: 81.4, note: SAVA's paper}
    - {row: I3D / TA3N, pair: HMDB to UCF, percent: 90.5, note: SAVA's paper}
    - {row: learning I3D / source only, pair: UCF to HMDB, percent: 80.3, note: SAVA's paper}
    - {row: learning I3D / source only, pair: HMDB to UCF, percent: 88.8, note: SAVA's paper}
    - {row: learning I3D / SAVA, pair: UCF to HMDB, percent: 82.2, note: SAVA's paper}
    - {row: learning I3D / SAVA, pair: HMDB to UCF, percent: 91.2, note: SAVA's paper}

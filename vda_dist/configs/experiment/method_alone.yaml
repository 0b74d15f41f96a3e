# @package _global_
# A method as its paper has it: on the backbone's features alone, from random weights, and without self-training.
parts: { start: none, motion: 0.0, standardise: none, self_training: 0, keep: 0.5 }
method: { remove_static: false, pretrain_on_target: true, keep_clip_alignment: true } # These are SAVA's.

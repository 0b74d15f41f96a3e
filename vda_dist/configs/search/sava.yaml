# The keys of the early stages have few values, so that trials can share those stages.
method.order_weight: [0.1, 0.5]
method.confidence: [0.5, 0.8]
method.order_threshold: [0.4, 0.6, 1.0] # With 1, the baseline's logits are always kept.
method.adversarial_weight: {low: 0.1, high: 3.0, log: true}
method.align_lr_scale: {low: 0.1, high: 2.0, log: true}

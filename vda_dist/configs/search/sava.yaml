# The keys of the early stages have few values, so that trials can share those stages.
train.lr: [0.0003, 0.001, 0.003]
method.order_weight: [0.03, 0.1, 1.0]
method.confidence: [0.5, 0.8, 0.96]
method.adversarial_weight: {low: 0.1, high: 3.0, log: true}
method.align_lr_scale: {low: 0.03, high: 1.0, log: true}

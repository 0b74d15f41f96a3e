train.lr: [0.0003, 0.001, 0.003]
method.adversarial_weight: {low: 0.1, high: 3.0, log: true}
method.align_lr_scale: {low: 0.03, high: 1.0, log: true}
method.smoothing: [0.0, 0.15, 0.3]

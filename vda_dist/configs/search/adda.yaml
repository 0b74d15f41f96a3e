method.remove_static: [true, false]
method.adversarial_weight: {low: 0.1, high: 3.0, log: true}
method.align_lr_scale: {low: 0.1, high: 2.0, log: true}
method.smoothing: [0.0, 0.15, 0.3]

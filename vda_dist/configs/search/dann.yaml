train.lr: {low: 0.0002, high: 0.004, log: true}
method.weight: {low: 0.05, high: 3.0, log: true}
method.smoothing: [0.0, 0.15, 0.3]
method.level: [video, clip]

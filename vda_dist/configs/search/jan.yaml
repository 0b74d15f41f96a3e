train.lr: {low: 0.0002, high: 0.004, log: true}
method.weight: {low: 0.1, high: 10.0, log: true}

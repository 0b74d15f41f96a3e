# For a method that has no file here.
train.lr: {low: 0.0002, high: 0.02, log: true}
model.dropout: [0.1, 0.3, 0.5]

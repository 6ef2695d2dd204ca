# For a small LIBERO training set, on which the default unrolled loss and rate can diverge.
architecture: mlp
steps: 1500
batch_size: 32
learning_rate: 0.002
options:
  members: 1
  unroll: 1

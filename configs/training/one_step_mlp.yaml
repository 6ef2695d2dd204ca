# One MLP with the one-step loss, in place of an ensemble with the multi-step loss.
benchmark: blockpush
architecture: mlp
name: one-step-mlp
options:
  members: 1
  unroll: 1

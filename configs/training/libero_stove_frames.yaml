# One LIBERO task on the live simulator, which draws only the frames that a model uses.
source: ../benchmarks/libero_cf_mini.yaml
name: libero-stove
contexts: 8
branches: 4
horizon: 8
options:
  tasks: [turn-on-stove]
  processes: 1

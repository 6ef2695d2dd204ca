# A tenth of LIBERO-CF-Mini's training split: 5 episodes of each task.
source: ../benchmarks/libero_cf_mini_train.yaml
contexts: 100
options:
  processes: 1

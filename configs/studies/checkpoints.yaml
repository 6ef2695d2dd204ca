schema_version: 1
hypothesis: >
  decision_regret has a rank correlation with the checkpoints' outcomes whose interval lies above 0,
  and a lead over ade whose interval excludes 0.
benchmark: blockpush
metrics: [decision_regret, ade, spearman]
contexts: 256
episodes: 4
planner: cem

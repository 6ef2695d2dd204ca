schema_version: 1
hypothesis: >
  Over all models, decision_regret has a rank correlation of 0.8 or more with closed-loop gain, and
  a lead over ade whose interval excludes 0.
benchmark: blockpush
metrics: [decision_regret, decision_optimism, ade, spearman, top1_regret]
contexts: 256
episodes: 128
steps: 30
planner: {kind: cem, candidates: 32, iterations: 2, horizon: 8, execute: 2}
trained:
  - {architecture: mlp, runs: 12, at: [100, 1500], faulty: 3, max_contexts: 1000, options: {members: 1}}
baselines:
  - oracle
  - {source: noisy-linear, name: noise-3mm, options: {noise: 0.003}, family: noise}
  - {source: noisy-linear, name: noise-10mm, options: {noise: 0.01}, family: noise}
  - {source: noisy-linear, name: noise-30mm, options: {noise: 0.03}, family: noise}
  - action-agnostic
  - wrong-direction
  - arm-only
  - fake-dependence

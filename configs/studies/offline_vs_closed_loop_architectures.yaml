schema_version: 1
hypothesis: >
  The ranking metrics predict closed-loop gain better than the errors ade and fde do, and ads, which
  a model can earn by reacting wrongly, predicts it worst.
benchmark: blockpush
metrics: [ade, fde, ads, cda, cda_objects, shuffle_drop, noop_error, spearman, ndcg, top1_regret]
contexts: 128
episodes: 64
steps: 24
planner: {kind: shooting, candidates: 24, horizon: 5, execute: 3, warm_start: false}
trained:
  - {architecture: mlp, at: [20, 80, 300, 1000], max_contexts: 2000}
  - {architecture: mlp, at: [300], max_contexts: 2000, hide_action: true}
  - {architecture: rssm, at: [40, 150, 600], max_contexts: 2000}
  - {architecture: transformer, at: [40, 150, 600], max_contexts: 2000}
  - {architecture: d3pm, at: [40, 150, 600], max_contexts: 2000}
  - {architecture: maskgit, at: [40, 150, 600], max_contexts: 2000}
baselines:
  - oracle
  - {source: noisy-linear, name: noise-3mm, options: {noise: 0.003}, family: noise}
  - {source: noisy-linear, name: noise-10mm, options: {noise: 0.01}, family: noise}
  - {source: noisy-linear, name: noise-30mm, options: {noise: 0.03}, family: noise}
  - action-agnostic
  - wrong-direction
  - arm-only
  - fake-dependence

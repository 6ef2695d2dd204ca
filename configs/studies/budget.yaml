schema_version: 1
hypothesis: >
  More candidates help, with falling returns. A longer horizon helps the oracle, but past a point
  it harms learned models. More sampling steps help a token model.
benchmark: blockpush
episodes: 64
steps: 24
planner: {kind: shooting, candidates: 16, horizon: 4, execute: 2, warm_start: false}
horizon: [2, 4, 8, 16]
candidates: [4, 16, 64]
sampling_steps: [1, 2, 4, 8]
trained:
  - {architecture: mlp, at: [1000], max_contexts: 2000}
  - {architecture: d3pm, at: [1000], max_contexts: 2000, sampling: {steps: 4}}
baselines: [oracle]

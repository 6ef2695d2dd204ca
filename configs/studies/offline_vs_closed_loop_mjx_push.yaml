schema_version: 1
hypothesis: >
  Over all models, decision_regret has a rank correlation of 0.8 or more with closed-loop gain, and
  a lead over ade whose interval excludes 0.
seed: 1
baselines: []
benchmark: {source: mjx-push, backend: c}
# On the design population, values from the scripted expert predicted control far worse.
decisions: {continuation: search}

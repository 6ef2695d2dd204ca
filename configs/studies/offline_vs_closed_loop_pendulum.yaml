schema_version: 1
hypothesis: >
  Over all models, decision_regret has a rank correlation of 0.8 or more with closed-loop gain, and
  a lead over ade whose interval excludes 0.
seed: 1
baselines: []
benchmark: {source: "gym:Pendulum-v1", options: {episode_steps: 80}}
episodes: 64
steps: 80
planner: {kind: cem, candidates: 32, iterations: 2, horizon: 16, execute: 4, knots: 4}

episodes: 3
steps: 4
references:
- random
- oracle
samples: 1
compiled: true
planner:
  schema_version: 1
  kind: cem
  candidates: 8
  horizon: 3
  execute: 2
  iterations: 2
  knots: 2
  spread: 0.7
  least_spread: 0.05
  reach: 1.0
  elite_share: 0.25
  temperature: 0.2
  warm_start: true
seed: 0
bootstrap: 50
confidence: 0.95
interval: t
ranking: auto
benchmark:
- schema_version: 1
  contexts: 3
  horizon: 3
  seed: 0
  source: blockpush
  options: {}
model:
- schema_version: 1
  source: copy-last
  options: {}
  sampling: {}

# The cross-entropy method: refit the distribution to the elites, and draw again.
schema_version: 1
kind: cem
candidates: 64
horizon: 8
execute: 2
iterations: 3
elite_share: 0.125

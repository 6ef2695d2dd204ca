# Model predictive path integral control: execute the candidates' mean, weighted by score.
schema_version: 1
kind: mppi
candidates: 64
horizon: 8
execute: 2
iterations: 3
spread: 0.5
temperature: 0.2

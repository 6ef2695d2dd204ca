# Random shooting: draw once, and take the best candidate.
schema_version: 1
kind: shooting
candidates: 256
horizon: 6
execute: 2
iterations: 1
warm_start: false

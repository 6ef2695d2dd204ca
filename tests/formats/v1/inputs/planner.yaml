schema_version: 1
kind: cem
candidates: 8
horizon: 3
execute: 2
iterations: 2
elite_share: 0.25

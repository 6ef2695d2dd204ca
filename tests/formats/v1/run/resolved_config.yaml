schema_version: 1
seed: 3
benchmark:
- schema_version: 1
  split:
  - test
  seed: 3
  source: ../inputs/../dataset
  options: {}
model:
- schema_version: 1
  source: oracle
  options: {}
  sampling: {}
- schema_version: 1
  source: copy-last
  options: {}
  sampling: {}
- schema_version: 1
  source: ../inputs/../checkpoint
  options: {}
  sampling: {}
metrics:
- ade
- fde
- cda
primary:
- ade
samples: 3
bootstrap: 50
permutations: 50
confidence: 0.9
interval: percentile
ranking: auto
cache: cache

schema_version: 1
benchmark:
  - {source: ../dataset, split: test}
model: [oracle, copy-last, ../checkpoint]
metrics: [ade, fde, cda]
primary: ade
seed: 3
bootstrap: 50
permutations: 50
confidence: 0.9
interval: percentile

schema_version: 1
source: blockpush
name: sample
contexts: 8
branches: 3
horizon: 4
split: [train, test]
seed: 7

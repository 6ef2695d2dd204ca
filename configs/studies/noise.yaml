schema_version: 1
hypothesis: Every accuracy metric worsens steadily as the noise on a perfect model rises.
benchmark: blockpush
metrics: all
contexts: 500
levels: [0, 0.002, 0.005, 0.01, 0.02, 0.05]
baselines: [oracle]

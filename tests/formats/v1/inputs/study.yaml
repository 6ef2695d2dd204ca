schema_version: 1
hypothesis: The error rises with the noise.
benchmark: pointmass
metrics: [ade]
contexts: 8
levels: [0, 0.5]
bootstrap: 50

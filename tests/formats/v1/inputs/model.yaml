schema_version: 1
source: noisy-linear
name: shaky
options: {noise: 0.25}

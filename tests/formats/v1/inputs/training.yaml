schema_version: 1
benchmark: ../dataset
architecture: mlp
options: {width: 8, depth: 1, members: 2, unroll: 1}
steps: 5
batch_size: 4
learning_rate: 1e-2
seed: 1
name: tiny

# wamprobe-jax run --benchmark configs/benchmarks/mjx_grasp.yaml
# The scene itself is described in mjx_branches/scenes/grasp.yaml.
schema_version: 1
source: mjx-grasp
contexts: 1000
branches: 8
horizon: 12
split: test
# A fixed back end gives the same suite on a CPU and on a machine with an accelerator.
backend: c

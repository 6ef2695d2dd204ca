# wamprobe-jax run --config configs/quick.yaml
benchmark: blockpush
model: [oracle, noisy-linear, action-agnostic, copy-last, wrong-direction, arm-only]
contexts: 200
primary: [cda_objects, top1_regret]

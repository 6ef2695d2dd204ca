schema_version: 1
hypothesis: A model that follows the action puts policies in the order that the simulator does.
benchmark: blockpush
model: [oracle, noisy-linear, wrong-direction, copy-last]

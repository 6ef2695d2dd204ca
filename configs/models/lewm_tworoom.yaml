# The checkpoint that examples/train_lewm_on_tworoom.py writes.
source: wamprobe_jax.bridges.stable_worldmodel.lewm:load
options:
  checkpoint_path: ../../runs/checkpoints/lewm-tworoom
  trained_on: swm:TwoRoom-v1
  actions: {mean: [0, 0], std: [0.5, 0.5]}

# The checkpoint that examples/train_lewm_and_tdmpc2.py writes. docs/reference/lewm.md has the options.
source: wamprobe_jax.bridges.stable_worldmodel.lewm:load
options:
  checkpoint_path: ../../runs/checkpoints/lewm  # or hub_name: user/repository
  actions: {axes: [x, y], unit: normalised, frame: world, mean: 0, std: 0.5}

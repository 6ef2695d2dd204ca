# The checkpoint that examples/train_lewm_and_tdmpc2.py writes. docs/reference/tdmpc2.md has the options.
source: wamprobe_jax.bridges.stable_worldmodel.tdmpc2:load
options:
  checkpoint_path: ../../runs/checkpoints/tdmpc2  # or hub_name: user/repository
  actions: {axes: [x, y], unit: normalised, frame: world}
  observations:
    state: {mean: 0.5, std: 0.25}

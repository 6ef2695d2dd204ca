# What examples/train_tdmpc2_on_dm_control.py writes. Score it on swm:cheetah-run.
# docs/reference/tdmpc2.md has the options.
source: wamprobe_jax.bridges.stable_worldmodel.tdmpc2:load
options:
  checkpoint_path: ../../runs/checkpoints/tdmpc2_dm_control
  dataset_path: ../../runs/checkpoints/tdmpc2_dm_control/cheetah_run.h5

# LIBERO-CF-Mini's test split: 5 tasks, 10 episodes of each, 4 contexts from each episode.
# It needs LIBERO's environment: see docs/reference/libero.md.
source: libero
name: libero-cf-mini
split: test
contexts: 200
branches: 6
horizon: 16
families: [no_op, expert, reverse, orthogonal, gripper_toggle, perturbed]
seed: 0
options:
  processes: 2
  image_size: 128

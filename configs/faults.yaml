# Each of these models has one fault that a metric names, and that ADE does not.
benchmark: gripper-catch
model:
  - oracle
  - noisy-linear
  - moves-untouched
  - passes-through
  - slipping-grasp
  - teleporting
  - lagging-arm
  - horizon-dependent
  - always-succeeds
  - fake-dependence
  - overconfident
  - calibrated
contexts: 256
metrics: all

# Eight short contexts, to try the cameras and a pixel model before a whole build.
source: libero_cf_mini.yaml
name: libero-cf-mini-preview
contexts: 8
branches: 3
horizon: 8
options:
  tasks: [turn-on-stove, soup-in-basket]
  processes: 1

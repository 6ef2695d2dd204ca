# A brief training of the video predictor on rendered LIBERO branches. It needs LIBERO itself.
benchmark: libero_stove_frames.yaml
architecture: video
max_contexts: 16
steps: 500
options:
  camera: agentview
  actions_per_frame: 4

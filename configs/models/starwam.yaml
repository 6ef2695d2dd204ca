# StarWAM's released MoT policy for LIBERO. Point the paths at your copies: see
# docs/reference/video-action-models.md, which also says what has and has not been run.
source: wamprobe_jax.bridges.starwam:StarWAM
options:
  upstream_path: ~/StarWAM
  checkpoint_path: ~/starwam_ckpts/starwam-libero/mot/starwam_wan225b_mot.pt
  stats_path: ~/starwam_ckpts/starwam-libero/action_stats.json
  backbone_path: ~/Wan2.2-TI2V-5B
sampling:
  steps: 8

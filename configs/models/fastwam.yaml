# FastWAM's released policy for LIBERO. Point the paths at your copies: see
# docs/reference/video-action-models.md, which also says what has and has not been run.
source: wamprobe_jax.bridges.fastwam:FastWAM
options:
  upstream_path: ~/FastWAM
  checkpoint_path: ~/FastWAM/checkpoints/fastwam_release/libero_uncond_2cam224.pt
  stats_path: ~/FastWAM/checkpoints/fastwam_release/libero_uncond_2cam224_dataset_stats.json
  backbone_path: ~/FastWAM/checkpoints
  colours: linear  # Its data was rendered by MuJoCo 3.3.2, which is brighter than ours.
sampling:
  steps: 10

# docs/reference/lander-rssm.md says where the weights are published.
source: lander-rssm
options:
  checkpoint_path: ../../runs/lander/world_model.pt

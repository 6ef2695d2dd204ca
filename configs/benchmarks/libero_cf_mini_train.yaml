# Training data, from 250 episodes that share no start with the test split.
source: libero_cf_mini.yaml
name: libero-cf-mini-train
split: train
contexts: 1000

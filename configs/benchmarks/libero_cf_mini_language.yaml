# The same tasks under reworded instructions, on 30 episodes of their own.
source: libero_cf_mini.yaml
name: libero-cf-mini-language
split: ood_language
contexts: 120

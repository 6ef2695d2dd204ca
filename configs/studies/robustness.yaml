schema_version: 1
hypothesis: >
  No verdict changes and no clear ordering of two models reverses, when the split, the horizon, the
  feature map or the camera changes.
benchmark: blockpush
metrics: [cda, spearman, cda_objects, ade, top1_regret]
contexts: 200
trained:
  - {architecture: mlp, at: [80, 1000], max_contexts: 2000}
  - {architecture: rssm, at: [600], max_contexts: 2000}
baselines: [noisy-linear, action-agnostic, arm-only]
variations:
  - {factor: split, values: [test, ood_object, ood_layout, ood_action_scale]}
  - {factor: horizon, values: [12, 4, 24]}
  - factor: features
    values:
      - default
      - wamprobe_jax.features.maps:every_pixel
      - wamprobe_jax.features.maps:coarse_grid
    contexts: 32
    baselines: [pixel-oracle, pixel-noisy, pixel-dark, pixel-action-agnostic]
  # The toys have one camera. This needs the mjx extra and an OpenGL library.
  - factor: camera
    benchmark:
      source: mjx-push
      branches: 6
      horizon: 5
      options: {cameras: {front: [48, 48], top: [48, 48]}}
    contexts: 16
    baselines: [pixel-noisy, pixel-dark, pixel-action-agnostic]

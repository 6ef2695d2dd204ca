schema_version: 1
hypothesis: >
  PSNR and SSIM do not order models by control. A model with the right dynamics and the wrong
  colours will look worse than one that ignores the action, and control better.
benchmark: blockpush
contexts: 64
episodes: 48
steps: 18
planner: {kind: shooting, candidates: 16, horizon: 4, execute: 3, knots: 1, warm_start: false}
baselines:
  - pixel-oracle
  - {source: pixel-noisy, options: {noise: 0.1}}
  - pixel-dark
  - pixel-bgr
  - pixel-action-agnostic
  - pixel-copy-last

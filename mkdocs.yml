site_name: wamprobe-jax
site_description: Counterfactual evaluation of robot world models, in JAX
# So that site/index.html opens from disk too.
use_directory_urls: false
strict: true
hooks: [docs/hooks.py]
watch: [README.md, CONTRIBUTING.md, SECURITY.md, CODE_OF_CONDUCT.md]
exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  # It would come from a CDN. Pygments colours the code when the site is built.
  highlightjs: false
  navigation_depth: 2
extra_css: [site.css]

markdown_extensions:
  - codehilite: {noclasses: true, guess_lang: false}
  - toc: {permalink: true}

nav:
  - Start:
      - Home: index.md
      - Overview and credit: overview.md
      - tutorial.md
  - Walk-throughs:
      - how-to/own-environment.md
      - how-to/video-model.md
      - how-to/published-checkpoint.md
      - how-to/saved-predictions.md
      - Publish a dataset: how-to/publish-a-dataset.md
      - Test 10,000 hypotheses: how-to/many-hypotheses.md
      - Use the kernels in JAX: how-to/kernels-in-jax.md
  - How to:
      - how-to/models.md
      - how-to/recurrent-models.md
      - how-to/remote.md
      - how-to/checking-models.md
      - how-to/environments.md
      - how-to/datasets.md
      - how-to/from-wamprobe.md
      - how-to/running.md
      - how-to/scaling.md
      - how-to/comparing.md
      - how-to/runs-by-tasks.md
      - how-to/training.md
      - how-to/closed-loop.md
      - how-to/rescoring.md
      - how-to/studies.md
      - how-to/checkpoint-study.md
      - how-to/policy-evaluation.md
      - how-to/policy-routing.md
      - how-to/research.md
  - Concepts:
      - concepts/counterfactuals.md
      - concepts/verdicts.md
      - concepts/rewards.md
      - concepts/decisions.md
      - concepts/statistics.md
      - concepts/reproducibility.md
      - concepts/architecture.md
  - Cards:
      - reference/metrics.md
      - reference/benchmarks.md
      - reference/toys.md
      - reference/arcade.md
      - reference/mujoco.md
      - reference/libero.md
      - Baselines and controls: reference/baselines.md
      - reference/reference-models.md
      - reference/lander-rssm.md
      - reference/lewm.md
      - reference/tdmpc2.md
      - StarWAM and FastWAM: reference/video-action-models.md
  - Reference:
      - reference/commands.md
      - reference/config.md
      - reference/settings.md
      - reference/caches.md
      - reference/limits.md
      - reference/api.md
      - reference/model-interface.md
      - reference/pytorch.md
      - reference/protocol.md
      - reference/environments.md
      - reference/scaling.md
      - reference/mpc.md
      - reference/decision-suites.md
      - reference/criteria.md
      - reference/comparisons.md
      - reference/statistics.md
      - reference/tables.md
      - reference/studies.md
      - reference/routing.md
      - reference/results.md
      - reference/reports.md
      - reference/datasets.md
      - reference/prediction-files.md
      - reference/formats.md
  - Evidence:
      - evidence/studies.md
      - evidence/lander.md
      - evidence/closed-loop.md
      - evidence/policy-routing.md
      - evidence/reference-models.md
      - evidence/arcade.md
      - evidence/adapters.md
      - evidence/simulators.md
      - evidence/calibration.md
      - evidence/performance.md
  - Project:
      - Contributing: contributing.md
      - Security: security.md
      - Code of conduct: conduct.md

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
      - concepts/counterfactuals.md
  - How to:
      - Judge a model of Hopper: how-to/own-environment.md
      - Test a video model: how-to/video-model.md
      - Publish a dataset: how-to/publish-a-dataset.md
      - Compare predictions: how-to/compare-predictions.md
      - Test 10,000 hypotheses: how-to/many-hypotheses.md
      - Use the kernels in JAX: how-to/kernels-in-jax.md
  - Evaluate:
      - how-to/running.md
      - how-to/saved-predictions.md
      - reference/results.md
      - reference/reports.md
      - how-to/comparing.md
      - concepts/statistics.md
      - how-to/runs-by-tasks.md
      - how-to/scaling.md
      - how-to/from-wamprobe.md
  - Your environment:
      - how-to/environments.md
      - how-to/jax-environments.md
      - concepts/rewards.md
  - Your model:
      - how-to/models.md
      - how-to/pytorch.md
      - how-to/recurrent-models.md
      - how-to/remote.md
      - how-to/checking-models.md
  - Control and studies:
      - concepts/decisions.md
      - how-to/closed-loop.md
      - how-to/rescoring.md
      - how-to/studies.md
      - how-to/checkpoint-study.md
      - how-to/policy-evaluation.md
      - how-to/policy-routing.md
      - how-to/research.md
  - Metric cards:
      - reference/metrics.md
  - Benchmark cards:
      - Which to use: reference/benchmarks.md
      - reference/toys.md
      - reference/arcade.md
      - reference/mujoco.md
      - reference/libero.md
      - how-to/datasets.md
  - Model cards:
      - Baselines and controls: reference/baselines.md
      - how-to/training.md
      - reference/lander-rssm.md
      - reference/lewm.md
      - reference/tdmpc2.md
      - StarWAM and FastWAM: reference/video-action-models.md
  - Reference:
      - reference/commands.md
      - reference/config.md
      - reference/api.md
      - reference/formats.md
      - reference/limits.md
  - Project:
      - evidence/performance.md
      - concepts/reproducibility.md
      - concepts/architecture.md
      - Contributing: contributing.md
      - Security: security.md
      - Code of conduct: conduct.md

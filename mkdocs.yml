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
      - concepts.md
  - How to:
      - Judge a model of Hopper: how-to/own-environment.md
      - Test a video model: how-to/video-model.md
      - Publish a dataset: how-to/publish-a-dataset.md
      - Compare predictions: how-to/compare-predictions.md
      - Test 10,000 hypotheses: how-to/many-hypotheses.md
      - Use the kernels in JAX: how-to/kernels-in-jax.md
  - Evaluate:
      - running.md
      - saved-predictions.md
      - results.md
      - reports.md
      - comparing.md
      - statistics.md
      - runs-by-tasks.md
      - scaling.md
      - from-wamprobe.md
  - Your environment:
      - environments.md
      - jax-environments.md
      - rewards.md
  - Your model:
      - models.md
      - pytorch.md
      - recurrent-models.md
      - remote.md
      - checking-models.md
  - Control and studies:
      - decisions.md
      - closed-loop.md
      - rescoring.md
      - studies.md
      - checkpoint-study.md
      - policy-evaluation.md
      - policy-routing.md
      - research.md
  - Metric cards:
      - metrics.md
  - Benchmark cards:
      - Which to use: cards/benchmarks.md
      - benchmarks.md
      - arcade.md
      - mujoco.md
      - libero.md
      - datasets.md
  - Model cards:
      - Baselines and controls: cards/models.md
      - training.md
      - cards/lander-rssm.md
      - cards/lewm.md
      - cards/tdmpc2.md
      - StarWAM and FastWAM: video-action-models.md
  - Reference:
      - reference/commands.md
      - reference/config.md
      - reference/api.md
      - formats.md
      - limits.md
  - Project:
      - performance.md
      - reproducibility.md
      - architecture.md
      - Contributing: contributing.md
      - Security: security.md
      - Code of conduct: conduct.md

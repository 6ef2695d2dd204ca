name: GPU

# By hand only, so that no pull request can start it on the runner.
on:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  gpu:
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 90
    env:
      # The test workers and PyTorch share the card.
      XLA_PYTHON_CLIENT_PREALLOCATE: "false"
      # The card must run the code that a user's would.
      JAX_DISABLE_MOST_OPTIMIZATIONS: "0"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install, and fail unless both libraries see the GPU
        id: install
        run: |
          python -m venv .venv
          .venv/bin/pip install --quiet --editable ".[test,cuda,torch,warp]"
          .venv/bin/python -c "import jax; assert jax.default_backend() == 'gpu'"
          .venv/bin/python -c "import torch; assert torch.cuda.is_available()"
      - run: .ci/test
      - run: .ci/test -m integration -k "cuda or warp"
      - name: Accelerator checks and benchmarks
        if: ${{ !cancelled() && steps.install.outcome == 'success' }}
        run: .venv/bin/python benchmarks_perf/accelerator.py --output accelerator.json
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: accelerator
          path: accelerator.json

name: Checks

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  checks:
    name: ${{ matrix.part }}, Python ${{ matrix.python }}
    # Linux, where a checkout keeps the symbolic links that the package is built from.
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        part: [lint, lowest, default, integration]
        # These two get different releases of JAX.
        python: ["3.11", "3.12"]
        exclude:
          - { part: lowest, python: "3.12" }
    env:
      # PyPI's torch brings several GB of CUDA, which would not fit in the cache.
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        id: python
        with:
          python-version: ${{ matrix.python }}
      - uses: mamba-org/setup-micromamba@v2
      - name: Make room for LIBERO and LeRobot
        if: matrix.part == 'integration'
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - name: Name the cache for this week, so that new releases of the dependencies are met
        id: cache
        env:
          PYTHON_VERSION: ${{ steps.python.outputs.python-version }}
          SCRIPTS: ${{ hashFiles('pyproject.toml', '.ci/*', 'bridges/libero/install.py') }}
        run: |
          echo "key=$PYTHON_VERSION-$(date +%G-%V)-$SCRIPTS" >> "$GITHUB_OUTPUT"
          echo "VENV_RUN=$HOME/venv" >> "$GITHUB_ENV"
      - name: Cache the project's environment
        if: matrix.part != 'lowest'
        uses: actions/cache@v4
        with:
          path: ~/venv
          key: venv-${{ steps.cache.outputs.key }}
      - name: Cache the environments that the integration tests drive
        if: matrix.part == 'integration'
        uses: actions/cache@v4
        with:
          path: ~/.cache/wamprobe-jax-ci
          key: others-${{ steps.cache.outputs.key }}
      - run: .ci/run ${{ matrix.part }}

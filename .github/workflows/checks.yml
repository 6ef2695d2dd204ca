name: Checks

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  # `checks` tries these too. On their own they give an answer in minutes.
  lowest:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: .ci/lowest

  checks:
    # Linux, where a checkout keeps the symbolic links that the package is built from.
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        # These two get different releases of JAX.
        python: ["3.11", "3.12"]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - uses: mamba-org/setup-micromamba@v2
      - name: Make room for PyTorch, LIBERO and LeRobot
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - run: .ci/run

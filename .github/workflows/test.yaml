name: test
on:
  push:
    branches: [main]
  pull_request:
  workflow_call:
permissions:
  contents: read
jobs:
  test:
    # This runner has Docker, kind, kubectl and Helm, so the cluster tests use kind.
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # a test upgrades from the last release
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2 # tests fetch servers from conda-forge
      - run: .ci/run
  pythons:
    # Without the images' pins, which are resolved for 3.11: this is what a user's pip would choose.
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12", "3.13"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: pip install ".[worker]" hypothesis pytest pytest-timeout
      - run: disttrain run examples/iris.yaml && disttrain report out/iris
      - run: pytest tests/boosting/test_exactness.py

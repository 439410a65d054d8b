name: test
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  test:
    # This runner has Docker, kind, kubectl and Helm, so the cluster tests use kind.
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    env:
      DISTTRAIN_TEST_DATA: none # the public data sets are not in the repository
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2 # tests fetch servers from conda-forge
      - run: .ci/run

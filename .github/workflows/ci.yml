name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      matrix:
        include:
          - { python: "3.11", from: wheel }
          - { python: "3.13", from: git }
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: bash .ci/run
      - run: make packaging FROM=${{ matrix.from }}

  # Tests an export against the official image, at the version that export/compose.yaml pins.
  # This job has been linted, but has not been run yet.
  server:
    name: TF Serving
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: docker compose -f export/compose.yaml pull
      - run: pip install -q -e ".[dev]"
      - run: pytest -q tests/export/test_real_server.py
        env:
          TFREC_TEST_SERVER: "1"

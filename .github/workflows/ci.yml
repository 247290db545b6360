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
    timeout-minutes: 75
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: .ci/run

  # Linting and the checks of faults are Linux's alone, and Windows has no make.
  other-systems:
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - os: macos-latest
            tests: ""
          - os: windows-latest
            tests: -k "not test_killed_ and not test_a_kill_"  # these send SIGKILL
    defaults:
      run:
        shell: bash
    steps:
      - run: git config --global core.autocrlf false  # stored outputs are known by their bytes
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install -e ".[test]"
      - run: volmorph doctor && volmorph demo --size 64
      - run: python -m pytest -q -n auto --ignore tests/faults --ignore tests/test_benchmarks.py ${{ matrix.tests }}
        env:
          PYTHONUTF8: "1"  # for the tests' own text files; the step above runs without it

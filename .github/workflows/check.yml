name: Check

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    name: Python ${{ matrix.python }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12", "3.13", "3.14"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - name: Install the servers that the tests start
        run: sudo apt-get update && sudo apt-get install -y redis-server postgresql
      - run: pip install -e '.[dev]'
      # Measuring slows each process that a test starts, so one version is enough.
      - run: scripts/check ${{ matrix.python == '3.13' && '--cov --cov-report=term --cov-report=html' || '' }}
      - if: matrix.python == '3.13'
        uses: actions/upload-artifact@v4
        with:
          name: coverage
          path: htmlcov

name: runtime

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - run: python -m pip install --editable . onnxruntime pytest
      # A test whose emulator or Vulkan device is missing is skipped, and -rs says so.
      - run: python -m pytest -rs tests/runtime tests/compiler/test_workers.py tests/test_files.py

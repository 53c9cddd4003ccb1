# The README's commands, on each system. Only Linux has been run so far.
# Tests that need real speech, SpeechBrain, sctk, chromium or ffmpeg skip where that is absent.
name: test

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
        include:
          - { os: ubuntu-latest, scripts: bin }
          - { os: macos-latest, scripts: bin }
          - { os: windows-latest, scripts: Scripts }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m venv .venv
      - name: Activate the environment
        shell: bash
        run: echo "$GITHUB_WORKSPACE/.venv/${{ matrix.scripts }}" >> "$GITHUB_PATH"
      - run: pip install -c constraints.txt -e ".[dev]"
      - run: pytest

  lint:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make lint

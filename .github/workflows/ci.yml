name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

defaults:
  run:
    shell: bash

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      # PyPI's torch is the CUDA build, of several GB. This index has 2.13.0+cpu, which pip ranks above 2.13.0.
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: |
            pyproject.toml
            .ci/run
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: .ci/run

  wheels:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: python run.py wheels
      - uses: actions/upload-artifact@v4
        with:
          name: wheels
          path: dist/*.whl
          if-no-files-found: error

  from-wheel:
    needs: wheels
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-24.04, wheel: manylinux_2_28_x86_64 }
          - { os: ubuntu-24.04-arm, wheel: manylinux_2_28_aarch64 }
          - { os: windows-2025, wheel: win_amd64 }
          - { os: macos-15, wheel: macosx_*_arm64 }
          - { os: macos-15-intel, wheel: macosx_*_x86_64 }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13" # later than the one that the wheels are built for
      - uses: actions/download-artifact@v5
        with:
          name: wheels
          path: dist
      - name: Install the wheel, and remove the source that would be imported in its place
        run: |
          python -m pip install dist/*${{ matrix.wheel }}.whl pytest pytest-timeout hypothesis
          rm -r minigrad
      - name: Check that the kernels are in use
        run: |
          python -m minigrad | tee report.txt
          grep -q '^C kernels  in use' report.txt
      - run: python -m pytest -q tests/backends/cpu

  from-source:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, windows-2025, macos-15, macos-15-intel]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python run.py test

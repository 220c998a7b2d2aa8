name: CI

on: [push, pull_request]

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2 # for Julia and Zig
      - uses: actions/cache@v4 # the compiler's results, and the files that clang-tidy has passed
        with:
          path: |
            ~/.cache/ccache
            build/lint/passed
          key: compiled-${{ github.sha }}
          restore-keys: compiled-
      - run: .ci/run

name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  release:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2 # for the compiler and the Pythons
      - run: ./dev release
      - run: tar -C dist -czf dist/softly-linux-x86_64.tar.gz softly
      - uses: actions/upload-artifact@v4
        with:
          name: softly
          path: |
            dist/*.whl
            dist/*.tar.gz
          if-no-files-found: error

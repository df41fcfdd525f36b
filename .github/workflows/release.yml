name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: write

jobs:
  jetson:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: rustup target add aarch64-unknown-linux-gnu
      - run: packaging/aarch64
      - run: packaging/package target/aarch64-unknown-linux-gnu/release/arenaphy dist
      - uses: actions/upload-artifact@v4
        with:
          name: arenaphy-aarch64
          path: dist
      - if: github.ref_type == 'tag'
        run: gh release create "$GITHUB_REF_NAME" --draft --generate-notes dist/*
        env:
          GH_TOKEN: ${{ github.token }}

  wheels:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: rustup target add aarch64-unknown-linux-gnu
      - run: packaging/wheels dist
      - uses: actions/upload-artifact@v4
        with:
          name: arenaphy-wheels
          path: dist

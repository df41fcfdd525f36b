#!/usr/bin/env bash
# The Python wheel, installed in a fresh environment outside the checkout, passes its tests.
set -euo pipefail
# shellcheck source=packaging/tools.sh
. packaging/tools.sh
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
need maturin

# The dev profile, so that the library that the tests used is not built again.
cargo build --locked --quiet --bins
"$ARENAPHY_TOOLS/maturin/bin/maturin" build --locked --quiet --profile dev --compatibility linux \
  --manifest-path bindings/python/Cargo.toml --out "$work"

export ARENAPHY_SOURCE=$PWD ARENAPHY_BINARY=$PWD/target/debug/arenaphy
cp -r bindings/python/{tests,examples} "$work"
cd "$work"
python3 -m venv env
env/bin/pip install --quiet --disable-pip-version-check --no-compile ./*-abi3-*.whl pytest distributed
env/bin/pytest --quiet -rs tests

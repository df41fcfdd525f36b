#!/usr/bin/env bash
# Every break of the released Rust interface that cargo-semver-checks finds is named in the changelog.
set -euo pipefail
# shellcheck source=packaging/tools.sh
. packaging/tools.sh
released=c1acf34
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# The checker reads only some versions of rustdoc's JSON, so the toolchain is a fixed one.
need rust-1.89 cargo-semver-checks
export PATH=$ARENAPHY_TOOLS/rust-1.89/bin:$PATH CARGO_TARGET_DIR=$PWD/target/rust-1.89

describe() {
  RUSTC_BOOTSTRAP=arenaphy RUSTDOCFLAGS="-Zunstable-options --output-format=json --document-private-items \
    --document-hidden-items --cap-lints=allow" cargo doc --locked --quiet --lib --no-deps --manifest-path "$1/Cargo.toml"
  mv "$CARGO_TARGET_DIR/doc/arenaphy.json" "$work/$2.json"
}

mkdir "$work/released"
git archive $released | tar -xC "$work/released"
describe "$work/released" old
describe . new

status=0
"$ARENAPHY_TOOLS/cargo-semver-checks/bin/cargo-semver-checks" semver-checks --color never --release-type minor \
  --baseline-rustdoc "$work/old.json" --current-rustdoc "$work/new.json" >"$work/report" 2>&1 || status=$?
cat "$work/report"
python3 .ci/semver.py $status "$work/report" CHANGELOG.md

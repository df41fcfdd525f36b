#!/usr/bin/env bash
# The short form of the daemon's soak.
set -euo pipefail
cargo build --locked --quiet
python3 benches/soak.py target/debug/arenaphy --units 200000 --seconds 2 --rounds 1

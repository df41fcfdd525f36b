#!/usr/bin/env bash
# Builds a copy of examples/build-check: as it is, and then too large in each way that it checks.
set -euo pipefail
arenaphy=$PWD/target/debug/arenaphy
copy=target/build-check
mkdir -p $copy
cp -r examples/build-check/{Cargo.toml,build.rs,receiver.toml,src} Cargo.lock $copy
cd $copy

cargo build --offline
"$arenaphy" tx receiver.toml --out air.sigmf-meta --frames 3 --snr 35
target/debug/build-check <air.sigmf-data 2>notes | tee received
grep 'a constant gives 64 at DC' notes
[ "$(wc -l <received)" = 4 ]

planned=$("$arenaphy" plan receiver.toml --board nano-2gb --device cpu --json |
  python3 -c 'import json; print("planned {planned_bytes} of {budget_bytes}".format(**json.loads(input())))')
grep "^$planned bytes" received

# Another check adds a module, and warns of what it guesses.
echo '[wifi]' >other.toml
sed -i 's/^}$/    Check::new("other.toml", "tx2").run();\n}/' build.rs
echo 'const _: () = assert!(plan::for_other::ON_GPU && !plan::ON_GPU);' >>src/main.rs
cargo build --offline 2>&1 | grep 'other.toml: input.antennas is not set'
target/debug/build-check </dev/null | grep "^$planned bytes"

must_fail() {
  if cargo build --offline 2>errors; then
    echo "the build should have failed" && exit 1
  fi
  for message; do
    grep "$message" errors || { cat errors && exit 1; }
  done
}

sed -i 's/new_2d(1024, 1024)/new_2d(4096, 4096)/; s/new(1000, /new(100_000, /' src/main.rs
must_fail 'panicked: FFT too large' 'panicked: detector too large'

sed -i 's/1 << 12/1 << 27/' src/chain.rs
must_fail 'does not fit' 'largest items: arena: host'

printf '[memory]\nbudget = %d\n' $(($(cut -d ' ' -f 2 <<<"$planned") - 1)) >>receiver.toml
must_fail 'arena: host' 'short by 1 B' 'it would fit with .* = '

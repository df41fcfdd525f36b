#!/usr/bin/env bash
# Compiles src/memory as a crate of its own that has no standard library.
set -euo pipefail
crate=target/no-std
mkdir -p $crate/src
cp Cargo.lock $crate
cat >$crate/Cargo.toml <<END
[package]
name = "memory"
edition = "2024"
[workspace]
[dependencies]
$(grep -E '^(bytemuck|heapless) =' Cargo.toml)
END
cat >$crate/src/lib.rs <<END
#![no_std]
#![allow(unused)]
extern crate alloc;
#[path = "../../../src/memory/mod.rs"]
pub mod memory;
END
cargo check --offline --manifest-path $crate/Cargo.toml --target-dir "${CARGO_TARGET_DIR:-target}"

//! Seeded cases, and ways to damage an input. `ARENAPHY_FUZZ=N` runs N times as many cases.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

const EDGE_VALUES: &str = "0 1 -1 2 3 7 13 14 64 255 256 275 4096 65535 65536 4294967295 4294967296 \
    9223372036854775807 -9223372036854775808 0.5 1e-300 1e18 1e300 nan inf [] \"\" true";

/// Runs `check` on `cases` seeded generators, and lists every seed on which it panics.
pub(crate) fn for_each_case(cases: u64, mut check: impl FnMut(&mut Rng)) {
    let scale = std::env::var("ARENAPHY_FUZZ").map_or(1, |scale| scale.parse().unwrap());
    // There the tests may run under emulation.
    let cases = (cases * scale).div_ceil(if cfg!(target_arch = "aarch64") { 10 } else { 1 });
    let panics =
        |&seed: &u64| catch_unwind(AssertUnwindSafe(|| check(&mut Rng::with_seed(seed)))).is_err();
    let failed: Vec<u64> = (0..cases).filter(panics).take(50).collect();
    assert!(failed.is_empty(), "these seeds panicked: {failed:?}");
}

/// `original` with a few bytes changed, dropped, repeated or cut off.
pub(crate) fn mutate(rng: &mut Rng, original: &[u8]) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..rng.u8(1..4) {
        let Some(at) = rng.choice(0..bytes.len()) else { break };
        let span = at..bytes.len().min(at + rng.usize(1..9));
        match rng.u8(..12) {
            0 => bytes.truncate(at),
            1 => drop(bytes.drain(span)),
            2 => drop(bytes.splice(at..at, bytes[span].repeat(rng.usize(1..40)))),
            3 => bytes[span].fill(0xff),
            4..=6 => bytes[at] = rng.u8(..),
            7..=9 => bytes[at] ^= 1 << rng.u8(..8),
            _ => bytes[at] = rng.u8(..4),
        }
    }
    bytes
}

/// Mostly `original` with some of its numbers at an edge, which still parses and so gets further.
pub(crate) fn mutate_text(rng: &mut Rng, original: &[u8]) -> Vec<u8> {
    if rng.u8(..5) == 0 {
        return mutate(rng, original);
    }
    let is_numeric = |byte: &u8| byte.is_ascii_digit() || *byte == b'.';
    let mut words: Vec<&[u8]> = original.chunk_by(|a, b| is_numeric(a) == is_numeric(b)).collect();
    let numbers: Vec<usize> = (1..words.len())
        .filter(|&at| {
            words[at][0].is_ascii_digit() && b" :[(,".contains(words[at - 1].last().unwrap())
        })
        .collect();
    let edges: Vec<&str> = EDGE_VALUES.split(' ').collect();
    for _ in 0..rng.u8(1..4) {
        if let Some(&at) = rng.choice(&numbers) {
            words[at] = rng.choice(&edges).unwrap().as_bytes();
        }
    }
    words.concat()
}

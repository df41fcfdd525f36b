//! The short way for a frame without one wrong soft bit, as strong signals give.
//!
//! A path that contradicts no soft bit is the likeliest, and it can be read off without a search:
//! each coded bit is its data bit plus some earlier ones. Only the CPU does this.

use std::sync::LazyLock;

use fearless_simd::i8x32;
use fearless_simd::prelude::*;

use super::code::{WORD_BITS, branch_label};

/// Eight data bits are linear in the state before them and in one coded bit of each step.
#[derive(Clone, Copy)]
struct Solution {
    by_state: [u8; 64],
    by_nibble: [[u8; 16]; 2],
}

/// By which of the eight steps are read from their second coded bit.
static SOLUTIONS: LazyLock<[Solution; 256]> = LazyLock::new(|| {
    std::array::from_fn(|second| {
        let solve = |mut state: u8, coded: usize| {
            (0..8).fold(0, |bits, step| {
                let bit = (branch_label(state) >> (second >> step & 1) ^ (coded >> step) as u8) & 1;
                state = state >> 1 | bit << 5;
                bits | bit << step
            })
        };
        Solution {
            by_state: std::array::from_fn(|state| solve(state as u8, 0)),
            by_nibble: [0, 4].map(|shift| std::array::from_fn(|nibble| solve(0, nibble << shift))),
        }
    })
});

/// Fills `words` and returns true, or gives up at the first contradiction.
#[inline(always)]
pub(super) fn read_off<S: Simd>(simd: S, soft: &[i8], terminated: bool, words: &mut [u32]) -> bool {
    let solutions = &*SOLUTIONS;
    let (whole, rest) = soft.as_chunks::<{ 2 * WORD_BITS }>();
    let mut padded = [0; 2 * WORD_BITS];
    padded[..rest.len()].copy_from_slice(rest);
    let steps = soft.len() / 2;
    // The latest word, above the six bits before it.
    let mut history = 0u64;
    for (index, word) in words[..steps.div_ceil(WORD_BITS)].iter_mut().enumerate() {
        let (low, high) = whole.get(index).unwrap_or(&padded).split_at(WORD_BITS);
        let (a, b) = i8x32::from_slice(simd, low).deinterleave(i8x32::from_slice(simd, high));
        let ones = [a.simd_lt(0).to_bitmask() as u32, b.simd_lt(0).to_bitmask() as u32];
        let erased = [a.simd_eq(0).to_bitmask() as u32, b.simd_eq(0).to_bitmask() as u32];
        let coded = (ones[0] | ones[1] & erased[0]).to_le_bytes();
        let (second, mut bytes) = (erased[0].to_le_bytes(), [0; 4]);
        let mut state = (history >> WORD_BITS) as usize;
        for place in 0..4 {
            let Solution { by_state, by_nibble: [low, high] } =
                &solutions[usize::from(second[place])];
            let coded = usize::from(coded[place]);
            bytes[place] = low[coded % 16] ^ high[coded / 16] ^ by_state[state % 64];
            state = usize::from(bytes[place] >> 2);
        }
        *word = u32::from_le_bytes(bytes);
        history = history >> WORD_BITS | u64::from(*word) << 6;
        // The first coded bits fit by construction. These are the taps of 171.
        let sent = history ^ history >> 3 ^ history >> 4 ^ history >> 5 ^ history >> 6;
        if (sent as u32 ^ ones[1]) & !erased[1] != 0 {
            return false;
        }
    }
    let last_state = history >> ((steps + WORD_BITS - 1) % WORD_BITS + 1) & 63;
    !terminated || last_state == 0
}

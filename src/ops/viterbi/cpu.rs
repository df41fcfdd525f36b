//! The SIMD decoder: the 64 path costs are bytes in two vectors.
//!
//! One trellis step depends on the last, which leaves most of a core idle. So a frame is cut into
//! overlapping windows, and two of them advance in lockstep.

use fearless_simd::prelude::*;
use fearless_simd::{i8x32, u8x32, u32x8};

use super::{OVERLAP, SOFT_MAX, WORD_BITS, branch_label};
use crate::device::cpu::{Isa, with_simd};

/// The most words of output in one window, overlap included.
const WINDOW_WORDS: usize = 72;
const OVERLAP_WORDS: usize = OVERLAP / WORD_BITS;

/// The `u64`s of scratch that decoding needs.
pub(crate) const fn scratch_len(steps: usize) -> usize {
    let words = steps.div_ceil(WORD_BITS);
    2 * WORD_BITS * if words < WINDOW_WORDS { words } else { WINDOW_WORDS }
}

/// Decodes one frame of two soft bits a step into `words`, first bit lowest.
pub(crate) fn decode(
    isa: Isa,
    soft: &[i8],
    terminated: bool,
    words: &mut [u32],
    scratch: &mut [u64],
) {
    let total = (soft.len() / 2).div_ceil(WORD_BITS);
    let (windows, span) = cut(total);
    let decisions = &mut scratch.as_chunks_mut().0.as_chunks_mut().0[..span];
    let start = |window: usize| (total - span) * window / (windows - 1);
    for first in (0..windows).step_by(2) {
        let starts = [start(first), start(first + 1)];
        let mut states =
            with_simd!(isa, simd => advance(simd, soft, terminated, starts, decisions));
        for (state, start) in states.iter_mut().zip(starts) {
            if terminated && start + span == total {
                *state = 0;
            }
        }
        let mut found = [[0; 2]; WINDOW_WORDS];
        with_simd!(isa, _simd => trace_back(decisions, states, &mut found));
        for (side, start) in starts.into_iter().enumerate() {
            // Each window overwrites the unsettled end of the one before it.
            let settled = if start == 0 { 0 } else { OVERLAP_WORDS };
            for index in settled..span {
                words[start + index] = found[index][side];
            }
        }
    }
}

/// An even number of windows, and their common length in words. A short frame is one window twice.
fn cut(total: usize) -> (usize, usize) {
    let shared = 2 * OVERLAP_WORDS;
    if total <= 2 * shared {
        return (2, total);
    }
    let windows = (total - shared).div_ceil(WINDOW_WORDS - shared).next_multiple_of(2);
    (windows, (total - shared).div_ceil(windows) + shared)
}

/// For each step of a word and each of two windows, a bit a state: set if the odd predecessor won.
type Decisions = [[u64; 2]; WORD_BITS];

/// Runs two windows forward, and gives the best last state of each.
#[inline(always)]
fn advance<S: Simd>(
    simd: S,
    soft: &[i8],
    terminated: bool,
    starts: [usize; 2],
    decisions: &mut [Decisions],
) -> [u64; 2] {
    const LABELS: [u8; 32] = {
        let (mut labels, mut butterfly) = ([0; 32], 0);
        while butterfly < 32 {
            labels[butterfly] = branch_label(2 * butterfly as u8);
            butterfly += 1;
        }
        labels
    };
    // Opaque, or the compiler swaps each one-cycle shuffle for slower ones.
    let straight = u8x32::from_slice(simd, std::hint::black_box(&LABELS));
    let labels = (straight, straight ^ 3);
    let mut first = Paths::new(simd, starts[0] == 0);
    let mut second = Paths::new(simd, starts[1] == 0);
    let mut costs = [[0; WORD_BITS]; 2];
    for (word, decisions) in decisions.iter_mut().enumerate() {
        branch_costs(simd, soft, starts[0] + word, terminated, &mut costs[0]);
        branch_costs(simd, soft, starts[1] + word, terminated, &mut costs[1]);
        let costs = std::hint::black_box(&costs);
        for half in [0, WORD_BITS / 2] {
            for step in half..half + WORD_BITS / 2 {
                first.step(simd, costs[0][step], labels, &mut decisions[step][0]);
                second.step(simd, costs[1][step], labels, &mut decisions[step][1]);
            }
            first.rebase(simd);
            second.rebase(simd);
        }
    }
    [first.best(), second.best()]
}

/// The cost of the best path into states 0 to 31, and 32 to 63. A state's newest bit is highest.
struct Paths<S: Simd>(u8x32<S>, u8x32<S>);

impl<S: Simd> Paths<S> {
    #[inline(always)]
    fn new(simd: S, from_zero: bool) -> Self {
        let others = u8x32::splat(simd, if from_zero { u8::MAX } else { 0 });
        let mut low = others;
        low[0] = 0;
        Self(low, others)
    }

    /// Costs saturate, which touches only paths that have long lost.
    #[inline(always)]
    fn step(&mut self, simd: S, costs: u32, labels: (u8x32<S>, u8x32<S>), decisions: &mut u64) {
        let costs: u8x32<S> = u32x8::splat(simd, costs).bitcast();
        let straight = costs.swizzle_dyn_within_blocks(labels.0);
        let crossed = costs.swizzle_dyn_within_blocks(labels.1);
        let (even, odd) = self.0.deinterleave(self.1);
        let (low_by_odd, high_by_odd) = (odd.saturating_add(crossed), odd.saturating_add(straight));
        self.0 = even.saturating_add(straight).min(low_by_odd);
        self.1 = even.saturating_add(crossed).min(high_by_odd);
        let halves: &mut [u32; 2] = bytemuck::cast_mut(decisions);
        halves[0] = self.0.simd_eq(low_by_odd).to_bitmask() as u32;
        halves[1] = self.1.simd_eq(high_by_odd).to_bitmask() as u32;
    }

    #[inline(always)]
    fn rebase(&mut self, simd: S) {
        let least = u8x32::splat(simd, self.0.min(self.1).reduce_min());
        (self.0, self.1) = (self.0 - least, self.1 - least);
    }

    /// Valid after [`Self::rebase`].
    #[inline(always)]
    fn best(&self) -> u64 {
        let free = self.0.simd_eq(0).to_bitmask() | self.1.simd_eq(0).to_bitmask() << 32;
        free.trailing_zeros().into()
    }
}

/// For each step of `word`, a byte for each of the four labels: the sum of the soft bits that it
/// contradicts. Past the frame's end, a terminated path may only stay in state 0.
#[inline(always)]
fn branch_costs<S: Simd>(
    simd: S,
    soft: &[i8],
    word: usize,
    terminated: bool,
    costs: &mut [u32; WORD_BITS],
) {
    let rest = &soft[2 * WORD_BITS * word..];
    if let Some(whole) = rest.first_chunk() {
        return whole_word_costs(simd, whole, costs);
    }
    let mut padded = [0; 2 * WORD_BITS];
    padded[..rest.len()].copy_from_slice(rest);
    whole_word_costs(simd, &padded, costs);
    if terminated {
        costs[rest.len() / 2..].fill(0xffff_ff00);
    }
}

#[inline(always)]
fn whole_word_costs<S: Simd>(simd: S, soft: &[i8; 2 * WORD_BITS], costs: &mut [u32; WORD_BITS]) {
    for (soft, costs) in soft.chunks_exact(32).zip(costs.chunks_exact_mut(16)) {
        let soft = i8x32::from_slice(simd, soft).min(SOFT_MAX).max(-SOFT_MAX);
        let (low, high) = (-soft).max(0).interleave(soft.max(0));
        for (bits, costs) in [low, high].into_iter().zip(costs.chunks_exact_mut(8)) {
            // Bytes: the first bit's cost as 0 and as 1, then the second's.
            let bits: u32x8<S> = bits.bitcast();
            let first = bits & 0xffff | bits << 16;
            let second = bits >> 16 & 0xff | bits >> 8 & 0xff_0000;
            (first + (second | second << 8)).store_slice(costs);
        }
    }
}

#[inline(always)]
fn trace_back(decisions: &[Decisions], mut histories: [u64; 2], found: &mut [[u32; 2]]) {
    for (decisions, found) in decisions.iter().zip(found).rev() {
        for step in decisions.iter().rev() {
            histories[0] = histories[0] << 1 | step[0] >> (histories[0] & 63) & 1;
            histories[1] = histories[1] << 1 | step[1] >> (histories[1] & 63) & 1;
        }
        // The low six bits are the state before this word.
        *found = [(histories[0] >> 6) as u32, (histories[1] >> 6) as u32];
    }
}

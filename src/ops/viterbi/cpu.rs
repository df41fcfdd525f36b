//! The SIMD decoder.
//!
//! A frame is cut into overlapping windows, and two advance together, one in each half of four
//! vectors of byte-wide path costs. No step crosses the halves, so every shuffle is a cheap one.
//! Each path carries its last eight bits along, which makes tracing back one look-up a byte.

use fearless_simd::prelude::*;
use fearless_simd::{i8x16, i8x32, u8x32};

use super::{OVERLAP, SOFT_MAX, WORD_BITS, branch_label};
use crate::device::cpu::{Isa, with_simd};

/// The most words of output in one window, overlap included.
const WINDOW_WORDS: usize = 200;
const OVERLAP_WORDS: usize = OVERLAP / WORD_BITS;
/// The steps whose decisions share a byte.
const BLOCK: usize = 8;

/// For one block of each window, and each last state: the state that its path began the block in,
/// then the block's first two bits. A state's newest bit is its lowest.
type Survivors = [[u8; 64]; 2];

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
    let survivors: &mut [Survivors] =
        bytemuck::cast_slice_mut(&mut scratch[..2 * WORD_BITS * span]);
    let start = |window: usize| (total - span) * window / (windows - 1);
    for first in (0..windows).step_by(2) {
        let starts = [start(first), start(first + 1)];
        let mut last = with_simd!(isa, simd => advance(simd, soft, terminated, starts, survivors));
        for (last, start) in last.iter_mut().zip(starts) {
            *last = if terminated && start + span == total { 0 } else { *last };
        }
        let found = &mut [[0; 2]; WINDOW_WORDS][..span];
        trace_back(survivors, last, found);
        for (side, start) in starts.into_iter().enumerate() {
            // Each window overwrites the unsettled end of the one before it.
            let settled = if start == 0 { 0 } else { OVERLAP_WORDS };
            for (word, found) in words[start..].iter_mut().zip(&*found).skip(settled) {
                *word = found[side].reverse_bits();
            }
        }
    }
}

/// An even number of windows, and their common length in words. A short frame is one window twice.
fn cut(total: usize) -> (usize, usize) {
    let shared = 2 * OVERLAP_WORDS;
    if total <= shared {
        return (2, total);
    }
    let windows = (total - shared).div_ceil(WINDOW_WORDS - shared).next_multiple_of(2);
    (windows, (total - shared).div_ceil(windows) + shared)
}

/// A vector's worth of constants, the same in both halves.
macro_rules! lanes {
    (|$lane:ident| $value:expr) => {{
        let (mut all, mut index) = ([0u8; 32], 0);
        while index < 32 {
            let $lane = index as u8 % 16;
            all[index] = $value;
            index += 1;
        }
        all
    }};
}

/// Where states 0 to 15 find their cost among those of four steps: `[step][label's flip]`.
const LABELS: [[u8; 32]; 16] = {
    let (mut labels, mut row) = ([[0; 32]; 16], 0);
    while row < 16 {
        labels[row] = lanes!(|state| branch_label(state.reverse_bits() >> 2) ^ row as u8);
        row += 1;
    }
    labels
};
/// States 16 to 31 have the labels of 0 to 15, flipped by this.
const UPPER_FLIP: usize = branch_label(16u8.reverse_bits() >> 2) as usize;

/// Runs two windows forward, and gives the best last state of each.
#[inline(always)]
fn advance<S: Simd>(
    simd: S,
    soft: &[i8],
    terminated: bool,
    starts: [usize; 2],
    survivors: &mut [Survivors],
) -> [u8; 2] {
    // Opaque, or the compiler swaps each one-cycle shuffle for slower ones.
    let labels = std::hint::black_box(&LABELS);
    let mut initial = [[0; 32]; 4];
    for side in (0..2).filter(|&side| starts[side] == 0) {
        initial.iter_mut().for_each(|costs| costs[16 * side..][..16].fill(u8::MAX));
        initial[0][16 * side] = 0;
    }
    let [a, b, c, d] = initial;
    let load = u8x32::load_array;
    let mut costs = [load(simd, a), load(simd, b), load(simd, c), load(simd, d)];
    let origin = load(simd, const { lanes!(|state| state << 2) });
    for (block, survivors) in survivors.iter_mut().enumerate() {
        let steps = [starts[0] * WORD_BITS + block * BLOCK, starts[1] * WORD_BITS + block * BLOCK];
        let (early, late) = prices(simd, soft, steps, terminated);
        let mut paths = Paths { costs, bits: [origin, origin | 64, origin | 128, origin | 192] };
        paths.step::<2>(simd, early, &labels[..4]);
        paths.step::<1>(simd, early, &labels[4..8]);
        paths.step::<0>(simd, early, &labels[8..12]);
        paths.step::<0>(simd, early, &labels[12..]);
        for labels in labels.as_chunks::<4>().0 {
            paths.step::<0>(simd, late, labels);
        }
        for (group, &bits) in paths.bits.iter().enumerate() {
            let (first, second) = simd.split_u8x32(bits);
            first.store_slice(&mut survivors[0][16 * group..][..16]);
            second.store_slice(&mut survivors[1][16 * group..][..16]);
        }
        costs = if block % 2 == 0 { paths.costs } else { rebase(simd, paths.costs) };
    }
    // A window is an even number of blocks, so its best path costs 0.
    let mut free = [0u64; 2];
    for (group, costs) in costs.iter().enumerate() {
        let mask = costs.simd_eq(0).to_bitmask();
        free[0] |= (mask & 0xffff) << (16 * group);
        free[1] |= mask >> 16 << (16 * group);
    }
    [free[0].trailing_zeros() as u8, free[1].trailing_zeros() as u8]
}

/// The best path into each state.
struct Paths<S: Simd> {
    costs: [u8x32<S>; 4],
    bits: [u8x32<S>; 4],
}

impl<S: Simd> Paths<S> {
    /// States `i` and `i + 32` lead to `2i` and `2i + 1`; a path that takes a one notes `MARK`.
    /// Costs saturate, which touches only paths that have long lost.
    #[inline(always)]
    fn step<const MARK: u8>(&mut self, simd: S, prices: u8x32<S>, labels: &[[u8; 32]]) {
        let Self { costs, bits } = *self;
        for (group, flip) in [(0, 0), (1, UPPER_FLIP)] {
            let straight = prices.swizzle_dyn_within_blocks(u8x32::load_array(simd, labels[flip]));
            let crossed =
                prices.swizzle_dyn_within_blocks(u8x32::load_array(simd, labels[flip ^ 3]));
            let (low, high) = (costs[group], costs[group + 2]);
            let (zero_by_low, one_by_low) =
                (low.saturating_add(straight), low.saturating_add(crossed));
            let zero = zero_by_low.min(high.saturating_add(crossed));
            let one = one_by_low.min(high.saturating_add(straight));
            let zero_bits = zero.simd_eq(zero_by_low).select(bits[group], bits[group + 2]);
            let one_bits = one.simd_eq(one_by_low).select(bits[group], bits[group + 2]) | MARK;
            (self.costs[2 * group], self.costs[2 * group + 1]) = zip_halves(simd, zero, one);
            (self.bits[2 * group], self.bits[2 * group + 1]) =
                zip_halves(simd, zero_bits, one_bits);
        }
    }
}

/// Interleaves each half of `a` with the same half of `b`.
#[inline(always)]
fn zip_halves<S: Simd>(simd: S, a: u8x32<S>, b: u8x32<S>) -> (u8x32<S>, u8x32<S>) {
    #[cfg(target_arch = "x86_64")]
    if simd.level().as_avx2().is_some() {
        use std::arch::x86_64::{__m256i, _mm256_unpackhi_epi8, _mm256_unpacklo_epi8};
        let (a, b): (__m256i, __m256i) =
            (bytemuck::cast(a.to_array()), bytemuck::cast(b.to_array()));
        // SAFETY: the token proves that the processor has AVX2.
        let (low, high) = unsafe { (_mm256_unpacklo_epi8(a, b), _mm256_unpackhi_epi8(a, b)) };
        let (low, high) = (bytemuck::cast(low), bytemuck::cast(high));
        return (u8x32::load_array(simd, low), u8x32::load_array(simd, high));
    }
    let (a, b) = (simd.split_u8x32(a), simd.split_u8x32(b));
    let (first, second) = (a.0.interleave(b.0), a.1.interleave(b.1));
    (simd.combine_u8x16(first.0, second.0), simd.combine_u8x16(first.1, second.1))
}

/// Takes each window's least cost from all of its costs.
#[inline(always)]
fn rebase<S: Simd>(simd: S, [a, b, c, d]: [u8x32<S>; 4]) -> [u8x32<S>; 4] {
    let mut least = a.min(b).min(c.min(d));
    let lane = u8x32::load_array(simd, const { lanes!(|lane| lane) });
    for distance in [8, 4, 2, 1] {
        least = least.min(least.swizzle_dyn_within_blocks(lane ^ distance));
    }
    [a - least, b - least, c - least, d - least]
}

/// For four steps of each window and then four more, a byte for each label: the sum of the soft
/// bits that it contradicts. Past the frame's end, a terminated path may only stay in state 0.
#[inline(always)]
fn prices<S: Simd>(
    simd: S,
    soft: &[i8],
    steps: [usize; 2],
    terminated: bool,
) -> (u8x32<S>, u8x32<S>) {
    // The second window is never before the first.
    if let Some(second) = soft.get(2 * steps[1]..2 * (steps[1] + BLOCK)) {
        let first = i8x16::from_slice(simd, &soft[2 * steps[0]..][..2 * BLOCK]);
        return price(simd, simd.combine_i8x16(first, i8x16::from_slice(simd, second)));
    }
    let (padded, [early_bar, late_bar]) = frame_end(soft, steps, terminated);
    let (early, late) = price(simd, i8x32::load_array(simd, padded));
    (early | u8x32::load_array(simd, early_bar), late | u8x32::load_array(simd, late_bar))
}

#[cold]
fn frame_end(soft: &[i8], steps: [usize; 2], terminated: bool) -> ([i8; 32], [[u8; 32]; 2]) {
    let (mut padded, mut barred) = ([0; 32], [[0; 32]; 2]);
    for (side, first) in steps.into_iter().enumerate() {
        for step in 0..BLOCK {
            match soft.as_chunks::<2>().0.get(first + step) {
                Some(pair) => padded[16 * side + 2 * step..][..2].copy_from_slice(pair),
                None if terminated => {
                    barred[step / 4][16 * side + step % 4 * 4..][1..4].fill(u8::MAX)
                }
                None => {}
            }
        }
    }
    (padded, barred)
}

#[inline(always)]
fn price<S: Simd>(simd: S, soft: i8x32<S>) -> (u8x32<S>, u8x32<S>) {
    let soft = soft.min(SOFT_MAX).max(-SOFT_MAX);
    // Four bytes a step: the first bit's price as 0 and as 1, then the second's.
    let (early, late) = zip_halves(simd, (-soft).max(0).bitcast(), soft.max(0).bitcast());
    let first = u8x32::load_array(simd, const { lanes!(|label| label & 13) });
    let second = u8x32::load_array(simd, const { lanes!(|label| label & 12 | 2 | label >> 1 & 1) });
    (
        early.swizzle_dyn_within_blocks(first) + early.swizzle_dyn_within_blocks(second),
        late.swizzle_dyn_within_blocks(first) + late.swizzle_dyn_within_blocks(second),
    )
}

/// Each window's words, first bit highest, along the path that ends in its last state.
fn trace_back(survivors: &[Survivors], last: [u8; 2], found: &mut [[u32; 2]]) {
    let mut states = last.map(usize::from);
    for (found, blocks) in found.iter_mut().zip(survivors.as_chunks::<4>().0).rev() {
        let mut bytes = [[0; 4]; 2];
        for (place, block) in blocks.iter().rev().enumerate() {
            for side in 0..2 {
                let survivor = block[side][states[side] % 64];
                bytes[side][place] = survivor << 6 | states[side] as u8;
                states[side] = usize::from(survivor) >> 2;
            }
        }
        *found = [u32::from_le_bytes(bytes[0]), u32::from_le_bytes(bytes[1])];
    }
}

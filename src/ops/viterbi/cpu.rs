//! The SIMD decoder.
//!
//! A frame is cut into overlapping windows, which advance together: each has a 16-byte part of four
//! vectors of byte-wide path costs. No step crosses the parts, so every shuffle is a cheap one.
//! Each path carries its last eight bits along, which makes tracing back one look-up a byte.

use fearless_simd::prelude::*;

use super::clean::read_off;
use super::{OVERLAP, SOFT_MAX, WORD_BITS, branch_label};
use crate::device::cpu::{Isa, with_simd};

/// The most words of output in one window, overlap included.
const WINDOW_WORDS: usize = 104;
const OVERLAP_WORDS: usize = OVERLAP / WORD_BITS;
/// The steps whose decisions share a byte.
const BLOCK: usize = 8;

/// The bytes of a vector that one window has, and the most windows in a vector.
const PART: usize = 16;
const PARTS_MAX: usize = 4;

/// For one block of one window, and each last state: the state that its path began the block in,
/// then the block's first two bits. A state's newest bit is its lowest.
type Survivors = [u8; 64];

/// The `u64`s of scratch that decoding needs.
pub(crate) const fn scratch_len(steps: usize) -> usize {
    let words = steps.div_ceil(WORD_BITS);
    PARTS_MAX * WORD_BITS * if words < WINDOW_WORDS { words } else { WINDOW_WORDS }
}

/// Decodes one frame of two soft bits a step into `words`, first bit lowest.
pub(crate) fn decode(
    isa: Isa,
    soft: &[i8],
    terminated: bool,
    words: &mut [u32],
    scratch: &mut [u64],
) {
    if with_simd!(isa, simd => read_off(simd, soft, terminated, words)) {
        return;
    }
    // Four windows of a short frame would be mostly overlap.
    #[cfg(target_arch = "x86_64")]
    let isa = match isa {
        Isa::Avx512(simd) if soft.len() < 8192 => simd.level().as_avx2().map_or(isa, Isa::Avx2),
        _ => isa,
    };
    with_simd!(isa, simd => decode_windows(simd, soft, terminated, words, scratch));
}

#[inline(always)]
const fn parts<S: Simd>() -> usize {
    <S::u8s as SimdBase<S>>::LEN / PART
}

#[inline(always)]
fn decode_windows<S: Simd>(
    simd: S,
    soft: &[i8],
    terminated: bool,
    words: &mut [u32],
    scratch: &mut [u64],
) {
    let total = (soft.len() / 2).div_ceil(WORD_BITS);
    let (windows, span) = cut(total, parts::<S>());
    let survivors = bytemuck::cast_slice_mut(&mut scratch[..parts::<S>() * WORD_BITS * span]);
    for first in (0..windows).step_by(parts::<S>()) {
        let starts =
            std::array::from_fn(|part| (total - span) * (first + part) / (windows - 1).max(1));
        let mut last = advance(simd, soft, terminated, starts, survivors);
        for (last, start) in last.iter_mut().zip(starts) {
            *last = if terminated && start + span == total { 0 } else { *last };
        }
        let found = &mut [[0; PARTS_MAX]; WINDOW_WORDS][..span];
        trace_back::<S>(survivors, last, found);
        for (part, &start) in starts[..parts::<S>()].iter().enumerate() {
            // Each window overwrites the unsettled end of the one before it.
            let settled = if start == 0 { 0 } else { OVERLAP_WORDS };
            for index in settled..span {
                words[start + index] = found[index][part].reverse_bits();
            }
        }
    }
}

/// A number of windows that fills whole vectors, and their common length in words. Those of a
/// short frame are all the same.
fn cut(total: usize, parts: usize) -> (usize, usize) {
    let shared = 2 * OVERLAP_WORDS;
    if total <= shared {
        return (parts, total);
    }
    let windows = (total - shared).div_ceil(WINDOW_WORDS - shared).next_multiple_of(parts);
    (windows, (total - shared).div_ceil(windows) + shared)
}

/// The widest vector's bytes.
type Bytes = [u8; PART * PARTS_MAX];

#[inline(always)]
fn load<S: Simd>(simd: S, bytes: &Bytes) -> S::u8s {
    S::u8s::from_slice(simd, &bytes[..PART * parts::<S>()])
}

/// A vector's worth of constants, the same in every part.
macro_rules! lanes {
    (|$lane:ident| $value:expr) => {{
        let (mut all, mut index) = ([0u8; PART * PARTS_MAX], 0);
        while index < all.len() {
            let $lane = index as u8 % 16;
            all[index] = $value;
            index += 1;
        }
        all
    }};
}

/// Where states 0 to 15 find their cost among those of four steps: `[step][label's flip]`.
const LABELS: [Bytes; 16] = {
    let (mut labels, mut row) = ([[0; _]; 16], 0);
    while row < 16 {
        labels[row] = lanes!(|state| branch_label(state.reverse_bits() >> 2) ^ row as u8);
        row += 1;
    }
    labels
};
/// States 16 to 31 have the labels of 0 to 15, flipped by this.
const UPPER_FLIP: usize = branch_label(16u8.reverse_bits() >> 2) as usize;

/// Runs a vector of windows forward, and gives the best last state of each.
#[inline(always)]
fn advance<S: Simd>(
    simd: S,
    soft: &[i8],
    terminated: bool,
    starts: [usize; PARTS_MAX],
    survivors: &mut [Survivors],
) -> [usize; PARTS_MAX] {
    // Opaque, or the compiler swaps each one-cycle shuffle for slower ones.
    let labels = std::hint::black_box(&LABELS);
    let (mut lowest, mut others) = ([0; _], [0; _]);
    for part in (0..parts::<S>()).filter(|&part| starts[part] == 0) {
        lowest[PART * part + 1..PART * (part + 1)].fill(u8::MAX);
        others[PART * part..PART * (part + 1)].fill(u8::MAX);
    }
    let others = load(simd, &others);
    let mut costs = [load(simd, &lowest), others, others, others];
    let origin = load(simd, &const { lanes!(|state| state << 2) });
    for (block, survivors) in survivors.chunks_exact_mut(parts::<S>()).enumerate() {
        let (early, late) = prices(simd, soft, &starts, block, terminated);
        let bits = [origin, origin | 64, origin | 128, origin | 192];
        let mut paths = Paths::<S> { costs, bits };
        paths.step::<2>(simd, early, &labels[..4]);
        paths.step::<1>(simd, early, &labels[4..8]);
        paths.step::<0>(simd, early, &labels[8..12]);
        paths.step::<0>(simd, early, &labels[12..]);
        for labels in labels.as_chunks::<4>().0 {
            paths.step::<0>(simd, late, labels);
        }
        for (group, bits) in paths.bits.iter().enumerate() {
            for (part, survivors) in survivors.iter_mut().enumerate() {
                survivors[PART * group..][..PART]
                    .copy_from_slice(&bits.as_slice()[PART * part..][..PART]);
            }
        }
        costs = if block % 2 == 0 { paths.costs } else { rebase(simd, paths.costs) };
    }
    // A window is an even number of blocks, so its best path costs 0.
    let mut free = [0u64; PARTS_MAX];
    for (group, costs) in costs.iter().enumerate() {
        let mask = costs.simd_eq(0).to_bitmask();
        for (part, free) in free.iter_mut().enumerate() {
            *free |= (mask >> (PART * part) & 0xffff) << (PART * group);
        }
    }
    free.map(|free| free.trailing_zeros() as usize)
}

/// The best path into each state.
struct Paths<S: Simd> {
    costs: [S::u8s; 4],
    bits: [S::u8s; 4],
}

impl<S: Simd> Paths<S> {
    /// States `i` and `i + 32` lead to `2i` and `2i + 1`; a path that takes a one notes `MARK`.
    /// Costs saturate, which touches only paths that have long lost.
    #[inline(always)]
    fn step<const MARK: u8>(&mut self, simd: S, prices: S::u8s, labels: &[Bytes]) {
        let Self { costs, bits } = *self;
        for (group, flip) in [(0, 0), (1, UPPER_FLIP)] {
            let straight = prices.swizzle_dyn_within_blocks(load(simd, &labels[flip]));
            let crossed = prices.swizzle_dyn_within_blocks(load(simd, &labels[flip ^ 3]));
            let (low, high) = (costs[group], costs[group + 2]);
            let (zero_by_low, one_by_low) =
                (low.saturating_add(straight), low.saturating_add(crossed));
            let zero = zero_by_low.min(high.saturating_add(crossed));
            let one = one_by_low.min(high.saturating_add(straight));
            let zero_bits = zero.simd_eq(zero_by_low).select(bits[group], bits[group + 2]);
            let one_bits = one.simd_eq(one_by_low).select(bits[group], bits[group + 2]) | MARK;
            (self.costs[2 * group], self.costs[2 * group + 1]) = zip_parts::<S>(zero, one);
            (self.bits[2 * group], self.bits[2 * group + 1]) = zip_parts::<S>(zero_bits, one_bits);
        }
    }
}

/// Interleaves each part of `a` with the same part of `b`.
#[inline(always)]
fn zip_parts<S: Simd>(a: S::u8s, b: S::u8s) -> (S::u8s, S::u8s) {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::*;
        use std::mem::transmute_copy;

        macro_rules! unpack {
            ($vector:ty, $low:ident, $high:ident) => {{
                // SAFETY: the vectors are plain bytes of one size, and only AVX2 has 32 of them and
                // only AVX-512 has 64.
                return unsafe {
                    let (a, b): ($vector, $vector) = (transmute_copy(&a), transmute_copy(&b));
                    (transmute_copy(&$low(a, b)), transmute_copy(&$high(a, b)))
                };
            }};
        }
        match parts::<S>() {
            4 => unpack!(__m512i, _mm512_unpacklo_epi8, _mm512_unpackhi_epi8),
            2 => unpack!(__m256i, _mm256_unpacklo_epi8, _mm256_unpackhi_epi8),
            _ => {}
        }
    }
    a.interleave(b)
}

/// Takes each window's least cost from all of its costs.
#[inline(always)]
fn rebase<S: Simd>(simd: S, [a, b, c, d]: [S::u8s; 4]) -> [S::u8s; 4] {
    let mut least = a.min(b).min(c.min(d));
    let lane = load(simd, &const { lanes!(|lane| lane) });
    for distance in [8, 4, 2, 1] {
        least = least.min(least.swizzle_dyn_within_blocks(lane ^ distance));
    }
    [a - least, b - least, c - least, d - least]
}

/// For a block's first four steps and then its last four, a byte for each label: the sum of the
/// soft bits that it contradicts.
#[inline(always)]
fn prices<S: Simd>(
    simd: S,
    soft: &[i8],
    starts: &[usize; PARTS_MAX],
    block: usize,
    terminated: bool,
) -> (S::u8s, S::u8s) {
    let blocks = bytemuck::cast_slice::<_, u8>(soft).as_chunks::<PART>().0;
    let index = |part: usize| starts[part] * (WORD_BITS / BLOCK) + block;
    // The last window is the first to reach the end.
    if index(parts::<S>() - 1) < blocks.len() {
        let mut gathered = S::u8s::splat(simd, 0);
        for part in 0..parts::<S>() {
            let own = load(simd, &PART_OF).simd_eq(part as u8);
            let block = S::u8s::block_splat(SimdBase::load_array(simd, blocks[index(part)]));
            gathered = own.select(block, gathered);
        }
        return price(simd, gathered);
    }
    let [padded, early_bar, late_bar] = frame_end(soft, &starts[..parts::<S>()], block, terminated);
    let (early, late) = price(simd, load(simd, &padded));
    (early | load(simd, &early_bar), late | load(simd, &late_bar))
}

/// The part that each byte is in.
const PART_OF: Bytes = {
    let (mut parts, mut index) = ([0; _], 0);
    while index < PART * PARTS_MAX {
        parts[index] = (index / PART) as u8;
        index += 1;
    }
    parts
};

/// A block's soft bits with zeros past the frame's end, and the prices that keep a terminated path
/// in state 0 there.
#[cold]
fn frame_end(soft: &[i8], starts: &[usize], block: usize, terminated: bool) -> [Bytes; 3] {
    let (mut padded, mut barred): (Bytes, [Bytes; 2]) = ([0; _], [[0; _]; 2]);
    let pairs = bytemuck::cast_slice::<_, u8>(soft).as_chunks::<2>().0;
    for (part, start) in starts.iter().enumerate() {
        for step in 0..BLOCK {
            match pairs.get(start * WORD_BITS + block * BLOCK + step) {
                Some(pair) => padded[PART * part + 2 * step..][..2].copy_from_slice(pair),
                None if terminated => {
                    barred[step / 4][PART * part + step % 4 * 4..][1..4].fill(u8::MAX)
                }
                None => {}
            }
        }
    }
    [padded, barred[0], barred[1]]
}

#[inline(always)]
fn price<S: Simd>(simd: S, soft: S::u8s) -> (S::u8s, S::u8s) {
    let soft = soft.cast_signed().min(SOFT_MAX).max(-SOFT_MAX);
    // Four bytes a step: the first bit's price as 0 and as 1, then the second's.
    let (early, late) = zip_parts::<S>((-soft).max(0).cast_unsigned(), soft.max(0).cast_unsigned());
    let first = load(simd, &const { lanes!(|label| label & 13) });
    let second = load(simd, &const { lanes!(|label| label & 12 | 2 | label >> 1 & 1) });
    (
        early.swizzle_dyn_within_blocks(first) + early.swizzle_dyn_within_blocks(second),
        late.swizzle_dyn_within_blocks(first) + late.swizzle_dyn_within_blocks(second),
    )
}

/// Each window's words, first bit highest, along the path that ends in its last state.
#[inline(always)]
fn trace_back<S: Simd>(
    survivors: &[Survivors],
    mut states: [usize; PARTS_MAX],
    found: &mut [[u32; PARTS_MAX]],
) {
    let words = survivors.chunks_exact(WORD_BITS / BLOCK * parts::<S>());
    for (found, blocks) in found.iter_mut().zip(words).rev() {
        let found: &mut [[u8; 4]; PARTS_MAX] = bytemuck::cast_mut(found);
        for place in 0..4 {
            for part in 0..parts::<S>() {
                let survivor = blocks[(3 - place) * parts::<S>() + part][states[part] % 64];
                found[part][place] = survivor << 6 | states[part] as u8;
                states[part] = usize::from(survivor) >> 2;
            }
        }
    }
}

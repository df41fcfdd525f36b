//! Descrambling, deinterleaving and combining in one pass, on SIMD.

use fearless_simd::prelude::*;

use super::Ring;
use crate::device::cpu::{Isa, with_simd};
use crate::ops::scramble::{Gold, WideGold};

/// Symbols taken at a time.
const BATCH: usize = 2048;

/// Room for a batch of symbols, sorted by bit.
pub(crate) type Planes = [[i8; BATCH]; 8];

/// Adds the `received` LLRs of one code block to `soft`, which is indexed by position. `gold`
/// stands at the first of them.
pub(crate) fn recover(
    isa: Isa,
    ring: Ring,
    bits_per_symbol: usize,
    gold: Gold,
    received: &[i8],
    planes: &mut Planes,
    soft: &mut [i8],
) {
    let symbols = received.len() / bits_per_symbol;
    with_simd!(isa, simd => {
        let mut gold = gold.wide();
        for (index, batch) in received.chunks(BATCH * bits_per_symbol).enumerate() {
            match bits_per_symbol {
                1 => sort::<_, 1>(simd, batch, &mut gold, planes),
                2 => sort::<_, 2>(simd, batch, &mut gold, planes),
                4 => sort::<_, 4>(simd, batch, &mut gold, planes),
                6 => sort::<_, 6>(simd, batch, &mut gold, planes),
                _ => sort::<_, 8>(simd, batch, &mut gold, planes),
            }
            for (bit, plane) in planes[..bits_per_symbol].iter().enumerate() {
                let (first, mut plane) = (bit * symbols + index * BATCH, &plane[..]);
                for run in ring.runs(first..first + batch.len() / bits_per_symbol) {
                    let (llrs, rest) = plane.split_at(run.len());
                    add(simd, &mut soft[run], llrs);
                    plane = rest;
                }
            }
        }
    });
}

#[inline(always)]
fn add<S: Simd>(simd: S, sums: &mut [i8], llrs: &[i8]) {
    let (mut sums, mut llrs) = (sums.chunks_exact_mut(S::i8s::LEN), llrs.chunks_exact(S::i8s::LEN));
    for (sum, llr) in (&mut sums).zip(&mut llrs) {
        S::i8s::from_slice(simd, sum)
            .saturating_add(S::i8s::from_slice(simd, llr))
            .store_slice(sum);
    }
    for (sum, &llr) in sums.into_remainder().iter_mut().zip(llrs.remainder()) {
        *sum = sum.saturating_add(llr);
    }
}

/// Descrambles `batch`, and puts bit `i` of each symbol in plane `i`.
#[inline(always)]
fn sort<S: Simd, const BITS: usize>(
    simd: S,
    batch: &[i8],
    gold: &mut WideGold,
    planes: &mut Planes,
) {
    let (width, zero) = (S::i8s::LEN, S::i8s::splat(simd, 0));
    let mut padded = [0; 8 * 64];
    let (mut sequence, mut unused) = (0, 0);
    for (index, mut group) in batch.chunks(BITS * width).enumerate() {
        if group.len() < BITS * width {
            padded[..group.len()].copy_from_slice(group);
            group = &padded[..BITS * width];
        }
        let mut vectors = [zero; 8];
        for bit in 0..BITS {
            if unused == 0 {
                sequence = gold.next_u64();
                unused = 64;
            }
            let flipped = S::mask8s::from_bitmask(simd, sequence >> (64 - unused));
            unused -= width;
            let llrs = S::i8s::from_slice(simd, &group[bit * width..][..width]);
            vectors[bit] = flipped.select(zero.saturating_sub(llrs), llrs);
        }
        // Each round sends even bytes to the first half and odd ones to the second.
        for _ in 0..BITS.trailing_zeros() {
            let mixed = vectors;
            for pair in 0..BITS / 2 {
                (vectors[pair], vectors[pair + BITS / 2]) =
                    mixed[2 * pair].deinterleave(mixed[2 * pair + 1]);
            }
        }
        if BITS == 6 {
            let halves = vectors;
            for bit in 0..BITS {
                vectors[bit] = every_third(simd, &halves[bit % 2 * 3..], bit / 2);
            }
        }
        for bit in 0..BITS {
            vectors[bit].store_slice(&mut planes[bit][index * width..][..width]);
        }
    }
}

/// For vectors of 16, 32 and 64 lanes and each first byte: the lanes that every third byte is in.
const THIRDS: [[[u8; 64]; 3]; 3] = {
    let mut lanes = [[[0; 64]; 3]; 3];
    let mut index = 0;
    while index < 9 * 64 {
        let (size, first, lane) = (index / 192, index / 64 % 3, index % 64);
        lanes[size][first][lane] = ((3 * lane + first) % (16 << size)) as u8;
        index += 1;
    }
    lanes
};

/// Every third byte of three vectors, from byte `first`. The width is no multiple of three, so they
/// all lie in different lanes: two blends gather them and one shuffle orders them.
#[inline(always)]
fn every_third<S: Simd>(simd: S, vectors: &[S::i8s], first: usize) -> S::i8s {
    let width = S::i8s::LEN;
    let mut blend = vectors[0];
    for (index, &vector) in (1..3).zip(&vectors[1..]) {
        let wanted = 0x9249_2492_4924_9249 << ((first + 2 * index * width) % 3);
        blend = S::mask8s::from_bitmask(simd, wanted).select(vector, blend);
    }
    let lanes = &THIRDS[width.ilog2() as usize - 4][first][..width];
    blend.swizzle_dyn(S::u8s::from_slice(simd, lanes))
}

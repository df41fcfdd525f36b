//! The demapper on a CPU.

use fearless_simd::prelude::*;
use num_complex::Complex32;

use super::simd::max_log;
use super::{Demap, Method, Modulation};
use crate::device::cpu::math::{exp, ln};
use crate::device::cpu::transpose::{columns_len, from_lanes, load_some};
use crate::device::cpu::{Cx, Isa, lanes, with_simd};
use crate::ops::equalize::simd::{NOISE_MIN, POWER_MAX};
use crate::ops::ldpc::LLR_SCALE;

/// The most levels on one axis.
const LEVELS_MAX: usize = 16;

pub(super) fn demap(isa: Isa, job: &Demap, symbols: &[Complex32], noise: &[f32], llrs: &mut [f32]) {
    let levels = axis_levels(job.modulation);
    // Up to QPSK, each value of a bit has one level, and max-log is exact.
    let exact = job.method == Method::Exact && job.modulation.bits() > 2;
    let levels = if exact { &levels[..1 << (job.modulation.bits() / 2)] } else { &[] };
    with_simd!(isa, simd => run(simd, job.modulation, levels, symbols, noise, llrs));
}

pub(super) fn demap_quantized(
    isa: Isa,
    job: &Demap,
    symbols: &[Complex32],
    noise: &[f32],
    llrs: &mut [i8],
) {
    const PIECE: usize = 256;
    /// Added to a small number, it leaves that number's nearest integer in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    let mut exact = [0.0; 8 * PIECE];
    let inputs = symbols.chunks(PIECE).zip(noise.chunks(PIECE));
    for ((symbols, noise), llrs) in inputs.zip(llrs.chunks_mut(PIECE * job.modulation.bits())) {
        demap(isa, job, symbols, noise, &mut exact[..llrs.len()]);
        with_simd!(isa, _simd => {
            for (llr, exact) in llrs.iter_mut().zip(&exact) {
                *llr = ((exact * LLR_SCALE).clamp(-127.0, 127.0) + ROUNDER).to_bits() as i8;
            }
        });
    }
}

/// One axis's levels, by the label of their bits.
fn axis_levels(modulation: Modulation) -> [f32; LEVELS_MAX] {
    let spread = |label: usize| (0..4).map(|bit| (label as u8 >> bit & 1) << (2 * bit)).sum();
    std::array::from_fn(|label| modulation.point(spread(label)).im)
}

#[inline(always)]
fn run<S: Simd>(
    simd: S,
    modulation: Modulation,
    levels: &[f32],
    symbols: &[Complex32],
    variances: &[f32],
    llrs: &mut [f32],
) {
    let (bits, mut columns) = (modulation.bits(), [0.0; columns_len(8)]);
    for first in (0..symbols.len()).step_by(lanes::<S>()) {
        let symbol = Cx::load_partial(simd, &symbols[first..]);
        let variance = load_some(simd, &variances[first..]);
        let sound = variance.simd_ge(0.0) & symbol.norm_sqr().simd_lt(POWER_MAX);
        let precision = variance.max(NOISE_MIN).recip();
        let nearest = max_log(modulation, symbol, precision);
        for (bit, column) in columns.chunks_exact_mut(lanes::<S>()).take(bits).enumerate() {
            let mut llr = nearest[bit];
            if !levels.is_empty() {
                let part = if bit % 2 == 0 { symbol.re } else { symbol.im };
                llr += farther_levels::<S>(levels, levels.len() >> (bit / 2 + 1), part, precision);
            }
            sound.select(llr, S::f32s::splat(simd, 0.0)).store_slice(column);
        }
        from_lanes(simd, &columns, bits, &mut llrs[first * bits..]);
    }
}

/// What the exact LLR of the label's bit `mask` adds to the max-log one.
#[inline(always)]
fn farther_levels<S: Simd>(
    levels: &[f32],
    mask: usize,
    part: S::f32s,
    precision: S::f32s,
) -> S::f32s {
    let mut best = [S::f32s::splat(part.token(), f32::MIN); 2];
    let mut sums = [S::f32s::splat(part.token(), 0.0); 2];
    for (label, level) in levels.iter().enumerate() {
        let best = &mut best[usize::from(label & mask != 0)];
        *best = best.max(part.mul_sub(2.0 * level, level * level));
    }
    for (label, level) in levels.iter().enumerate() {
        let value = usize::from(label & mask != 0);
        sums[value] +=
            exp::<S>((part.mul_sub(2.0 * level, level * level) - best[value]) * precision);
    }
    ln::<S>(sums[0] / sums[1])
}

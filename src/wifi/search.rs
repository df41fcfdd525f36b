//! Soft bits of two streams by a detector that is not linear: ML, K-best or EP.
//!
//! The pilots are tracked on the MMSE filter's output. That filter can be undone, which gives the
//! matched filter's output with the tracker's correction in it.

use fearless_simd::prelude::*;
use num_complex::Complex32;

use super::deinterleave::Levels;
use super::job::FrameJob;
use super::mode::{Mode, place};
use super::subcarriers::STREAMS_MAX;
use crate::device::cpu::Cx;
use crate::ops::demap::Modulation;
use crate::ops::equalize::simd::Gram;
use crate::ops::search::Search;

/// From an LLR to a soft bit. Negative, as Wi-Fi's labels are the complements of the demapper's.
pub(super) const SOFT_PER_LLR: f32 = -1.5;

/// Sets both streams' levels on one bin, from their corrected `points`.
#[inline(always)]
pub(super) fn search_bin<S: Simd>(
    simd: S,
    search: &Search,
    job: &FrameJob,
    bin: usize,
    points: [Cx<S>; STREAMS_MAX],
    levels: &mut Levels,
) {
    let bits = Mode::from_index(job.mode).bits_per_subcarrier();
    let modulation = Modulation::from_bits(bits).expect("Wi-Fi's constellations are 5G's too");
    // The demapper's BPSK lies on the diagonal.
    let axis = if bits == 1 { Complex32::new(1.0, 1.0) / 2f32.sqrt() } else { Complex32::ONE };
    let mut biased = points;
    for (point, bias) in biased.iter_mut().zip(&job.soft_gains) {
        *point = *point * Cx::splat(simd, axis * bias[bin]);
    }
    let [first, second, re, im] = &job.gram;
    let powers = Cx::splat(simd, Complex32::new(first[bin], second[bin]));
    let cross = Cx::splat(simd, Complex32::new(re[bin], im[bin]));
    let (mut gram, one) = (Gram::<S, STREAMS_MAX>::zero(simd), S::f32s::splat(simd, 1.0));
    (gram.diagonal, gram.lower[1][0]) = ([powers.re, powers.im], cross);
    let matched = [
        biased[1].mul_conj_add(cross, biased[0].scale(powers.re + one)),
        biased[0].mul_add(cross, biased[1].scale(powers.im + one)),
    ];
    let llrs = search.run(simd, &[modulation; STREAMS_MAX], &gram, &matched, one);
    for (stream, llrs) in llrs.iter().enumerate() {
        for (bit, &llr) in llrs[..bits].iter().enumerate() {
            levels.set::<S>(place(stream, bit / 2 + bit % 2 * bits / 2, bin), llr, SOFT_PER_LLR);
        }
    }
}

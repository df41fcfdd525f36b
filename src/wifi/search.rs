//! Soft bits of two streams by a detector that is not linear: ML, K-best or EP.
//!
//! The pilots are tracked on the MMSE filter's output. That filter can be undone, which gives the
//! matched filter's output with the tracker's correction in it.

use fearless_simd::prelude::*;
use num_complex::Complex32;

use super::demodulate::{Correction, Points, round_into};
use super::job::Job;
use super::mode::{Mode, PLANES_PER_STREAM};
use super::subcarriers::{BINS, STREAMS_MAX};
use crate::device::cpu::{Cx, lanes};
use crate::ops::demap::Modulation;
use crate::ops::equalize::simd::Gram;
use crate::ops::search::Search;

/// From an LLR to a soft bit. Negative, as Wi-Fi's labels are the complements of the demapper's.
pub(super) const SOFT_PER_LLR: f32 = -1.5;

#[inline(always)]
pub(super) fn search_symbol<S: Simd>(
    simd: S,
    search: &Search,
    job: &Job,
    points: &[Points; STREAMS_MAX],
    correction: Correction,
    levels: &mut [[[i32; BINS]; PLANES_PER_STREAM]; STREAMS_MAX],
) {
    let bits = Mode::from_index(job.mode).bits_per_subcarrier();
    let modulation = Modulation::from_bits(bits).expect("Wi-Fi's constellations are 5G's too");
    // The demapper's BPSK lies on the diagonal.
    let axis = if bits == 1 { Complex32::new(1.0, 1.0) / 2f32.sqrt() } else { Complex32::ONE };
    let one = S::f32s::splat(simd, 1.0);
    for at in (0..BINS).step_by(lanes::<S>()) {
        let turn = correction.turn(simd, at) * Cx::splat(simd, axis * correction.scale);
        let mut biased = [turn; STREAMS_MAX];
        for ((biased, [re, im]), bias) in biased.iter_mut().zip(points).zip(&job.soft_gains) {
            let bias = S::f32s::from_slice(simd, &bias[at..at + lanes::<S>()]);
            *biased = Cx::load_planar(simd, &re[at..], &im[at..]).scale(bias) * turn;
        }
        let [first, second, re, im] = &job.gram;
        let powers = Cx::load_planar(simd, &first[at..], &second[at..]);
        let cross = Cx::load_planar(simd, &re[at..], &im[at..]);
        let mut gram = Gram::<S, STREAMS_MAX>::zero(simd);
        (gram.diagonal, gram.lower[1][0]) = ([powers.re, powers.im], cross);
        let matched = [
            biased[1].mul_conj_add(cross, biased[0].scale(powers.re + one)),
            biased[0].mul_add(cross, biased[1].scale(powers.im + one)),
        ];
        let llrs = search.run(simd, STREAMS_MAX, modulation, &gram, &matched, one);
        for (llrs, levels) in llrs.iter().zip(&mut *levels) {
            for (bit, &llr) in llrs[..bits].iter().enumerate() {
                round_into::<S>(
                    llr * SOFT_PER_LLR,
                    &mut levels[bit / 2 + bit % 2 * bits / 2][at..],
                );
            }
        }
    }
}

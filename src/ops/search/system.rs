//! What every search starts from: `HᴴH` and `Hᴴy`, with one resource element in each lane.

// Triangular loops read better with indices.
#![allow(clippy::needless_range_loop)]

use fearless_simd::prelude::*;
use num_complex::Complex32;

use super::settings::STREAMS_MAX;
use crate::device::cpu::Cx;
use crate::device::cpu::math::{exp, ln};
use crate::ops::demap::Modulation;
use crate::ops::equalize::simd::POWER_MIN;

/// The cost of a hypothesis that has not been seen.
pub(super) const FAR: f32 = 1e30;
/// The most levels on one axis.
pub(super) const LEVELS_MAX: usize = 16;
/// Noise is never taken for less than this share of the strongest stream.
const NOISE_MIN: f32 = 1e-7;
/// A larger entry, after scaling, could overflow a cost.
const ENTRY_MAX: f32 = 1e15;

pub(super) type Llrs<S> = [[<S as Simd>::f32s; 8]; STREAMS_MAX];

/// The cost of a hypothesis `x` is `xᴴ gram x − 2 Re(xᴴ matched)`.
#[derive(Clone, Copy)]
pub(super) struct System<S: Simd> {
    pub simd: S,
    pub streams: usize,
    /// Of each stream. BPSK does not mix with others.
    pub modulations: [Modulation; STREAMS_MAX],
    /// The caller fills the diagonal and what is below it.
    pub gram: [[Cx<S>; STREAMS_MAX]; STREAMS_MAX],
    pub matched: [Cx<S>; STREAMS_MAX],
}

impl<S: Simd> System<S> {
    #[inline(always)]
    pub(super) fn new(simd: S, own: &[Modulation]) -> Self {
        let (streams, mut modulations) = (own.len(), [Modulation::Qpsk; STREAMS_MAX]);
        modulations[..streams].copy_from_slice(own);
        let matched = [Cx::zero(simd); STREAMS_MAX];
        Self { simd, streams, modulations, gram: [matched; STREAMS_MAX], matched }
    }

    /// Scales so that the noise is 1 and the levels are the odd integers, turns BPSK onto the real
    /// axis, completes the matrix, and zeroes what is absent or not finite.
    #[inline(always)]
    pub(super) fn normalise(&mut self, noise: S::f32s) {
        let (mut total, mut largest) = (self.splat(0.0), self.splat(POWER_MIN));
        for i in 0..self.streams {
            total += self.gram[i][i].re + self.matched[i].re.abs() + self.matched[i].im.abs();
            largest = largest.max(self.gram[i][i].re);
        }
        let precision = noise.max(largest * NOISE_MIN).recip();
        let sound = noise.simd_ge(0.0) & (total * precision).simd_lt(ENTRY_MAX);
        let scaling = |modulation| match modulation {
            Modulation::Bpsk => (1.0, Modulation::Bpsk.point(0).conj()),
            other => (other.unit(), Complex32::ONE),
        };
        for i in (0..self.streams).rev() {
            let (unit, turn) = scaling(self.modulations[i]);
            let row = sound & self.present(i);
            let turned = self.matched[i] * Cx::splat(self.simd, turn * unit);
            self.gram[i][i].im = self.splat(0.0);
            self.matched[i] = turned.scale(precision).masked(row);
            for j in 0..=i {
                let entry =
                    self.gram[i][j].scale(precision * (unit * scaling(self.modulations[j]).0));
                self.gram[i][j] = entry.masked(row & self.present(j));
                self.gram[j][i] = self.gram[i][j].conj();
            }
        }
    }

    #[inline(always)]
    pub(super) fn splat(&self, value: f32) -> S::f32s {
        S::f32s::splat(self.simd, value)
    }

    #[inline(always)]
    pub(super) fn present(&self, stream: usize) -> S::mask32s {
        self.gram[stream][stream].re.simd_gt(POWER_MIN)
    }

    /// The real axis is 0 and the imaginary axis 1.
    #[inline(always)]
    pub(super) fn axis(&self, stream: usize, axis: usize) -> Axis {
        Axis { index: axis, bits: (self.modulations[stream].bits() + 1 - axis) / 2 }
    }

    /// Both axes of each stream.
    #[inline(always)]
    pub(super) fn axes(&self) -> [[Axis; 2]; STREAMS_MAX] {
        std::array::from_fn(|stream| [self.axis(stream, 0), self.axis(stream, 1)])
    }
}

/// One axis of a constellation. Level 0 is the most positive.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    index: usize,
    pub bits: usize,
}

impl Axis {
    #[inline(always)]
    pub(super) fn levels(self) -> usize {
        1 << self.bits
    }

    /// The value of level 0, and the index of the last level.
    #[inline(always)]
    pub(super) fn last(self) -> f32 {
        (self.levels() - 1) as f32
    }

    #[inline(always)]
    pub(super) fn value(self, level: usize) -> f32 {
        self.last() - 2.0 * level as f32
    }

    /// A level's label is its Gray code, with these bits flipped.
    #[inline(always)]
    pub(super) fn flipped(self) -> usize {
        (self.levels() / 2).saturating_sub(1)
    }

    /// Where the LLR of the label's bit `shift` goes among a symbol's.
    #[inline(always)]
    pub(super) fn position(self, shift: usize) -> usize {
        2 * (self.bits - 1 - shift) + self.index
    }

    /// Writes this axis's LLRs from the cost of each level.
    #[inline(always)]
    pub(super) fn write_llrs<S: Simd>(
        self,
        costs: &[S::f32s; LEVELS_MAX],
        exact: bool,
        llrs: &mut [S::f32s; 8],
    ) {
        for shift in 0..self.bits {
            let mut sides = [S::f32s::splat(costs[0].token(), FAR); 2];
            for level in 0..self.levels() {
                let side = &mut sides[(level ^ level >> 1 ^ self.flipped()) >> shift & 1];
                *side = either::<S>(*side, costs[level], exact);
            }
            llrs[self.position(shift)] = sides[1] - sides[0];
        }
    }
}

/// The cost of either of two hypotheses.
#[inline(always)]
pub(super) fn either<S: Simd>(a: S::f32s, b: S::f32s, exact: bool) -> S::f32s {
    if exact { a.min(b) - ln::<S>(exp::<S>(-(a - b).abs()) + 1.0) } else { a.min(b) }
}

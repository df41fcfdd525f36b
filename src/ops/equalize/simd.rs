//! Linear detection with one small matrix in each lane, for stages to inline.
//!
//! kernels/ops/equalize.cuh is the same algorithm for CUDA. With `A = HᴴH + loading · I = L D Lᴴ`
//! (Cholesky without square roots) and `M = L⁻¹`, the estimate is `Mᴴ D⁻¹ M Hᴴ y`, and each stream's
//! noise follows from the diagonal of `A⁻¹ = Mᴴ D⁻¹ M`.

// Triangular loops read better, and unroll more surely, with indices.
#![allow(clippy::needless_range_loop)]

use fearless_simd::prelude::*;

use super::Detector;
use crate::device::cpu::Cx;
use crate::device::cpu::transpose::Columns;

/// A stream received with less power than this is absent, and does not disturb the others.
pub(crate) const POWER_MIN: f32 = 1e-30;
/// More signal or noise power than this has overflowed, or is about to.
pub(crate) const POWER_MAX: f32 = 1e37;
/// A pivot below this share of its diagonal entry is rounding error: the matrix is singular.
pub(crate) const PIVOT_MIN: f32 = 2e-6;
/// An MMSE gain below this is rounding error.
const GAIN_MIN: f32 = 1e-6;
/// Noise after detection is never taken for less, so that LLRs stay finite.
pub(crate) const NOISE_MIN: f32 = 1e-10;

/// The size of a channel matrix.
#[derive(Clone, Copy)]
pub(crate) struct Links {
    pub antennas: usize,
    pub streams: usize,
}

/// `HᴴH` for `N` streams, summed one antenna at a time.
#[derive(Clone, Copy)]
pub(crate) struct Gram<S: Simd, const N: usize> {
    pub(crate) diagonal: [S::f32s; N],
    /// Only the entries below the diagonal are used.
    pub(crate) lower: [[Cx<S>; N]; N],
}

/// What turns `Hᴴy` into unbiased symbols.
#[derive(Clone, Copy)]
pub(crate) struct Filter<S: Simd, const N: usize> {
    /// `M`, below its unit diagonal.
    inverse: [[Cx<S>; N]; N],
    /// `D⁻¹`.
    pivots: [S::f32s; N],
    unbias: [S::f32s; N],
    /// The reciprocal of each stream's noise after detection; 0 if the stream cannot be detected.
    pub(crate) precision: [S::f32s; N],
    /// That noise itself. Whichever of the two goes unused is never computed.
    pub(crate) variance: [S::f32s; N],
}

/// Adds one antenna's share to `Hᴴy`.
#[inline(always)]
pub(crate) fn add_matched<S: Simd, const N: usize>(
    matched: &mut [Cx<S>; N],
    channel: &[Cx<S>; N],
    received: Cx<S>,
) {
    for k in 0..N {
        matched[k] = received.mul_conj_add(channel[k], matched[k]);
    }
}

impl<S: Simd, const N: usize> Gram<S, N> {
    #[inline(always)]
    pub(crate) fn zero(simd: S) -> Self {
        let zero = Cx::zero(simd);
        Self { diagonal: [zero.re; N], lower: [[zero; N]; N] }
    }

    /// Adds the channel from every stream to one antenna.
    #[inline(always)]
    pub(crate) fn add(&mut self, channel: &[Cx<S>; N]) {
        for i in 0..N {
            let Cx { re, im } = channel[i];
            self.diagonal[i] = re.mul_add(re, im.mul_add(im, self.diagonal[i]));
            for j in 0..N {
                if j < i {
                    self.lower[i][j] = channel[j].mul_conj_add(channel[i], self.lower[i][j]);
                }
            }
        }
    }

    /// The filter for white noise of variance `noise` on each antenna.
    #[inline(always)]
    pub(crate) fn filter(&self, detector: Detector, noise: S::f32s) -> Filter<S, N> {
        let zero = S::f32s::splat(noise.token(), 0.0);
        let one = zero + 1.0;
        let mut filter = Filter {
            inverse: [[Cx::new(zero, zero); N]; N],
            pivots: [one; N],
            unbias: [one; N],
            precision: [zero; N],
            variance: [zero; N],
        };
        let mut sound = noise.simd_ge(0.0);
        if detector != Detector::Mf {
            let loading = if detector == Detector::Mmse { noise } else { zero };
            sound &= self.factor(loading, &mut filter);
        }
        for k in 0..N {
            let power = self.diagonal[k];
            let mut usable = sound & power.simd_gt(POWER_MIN) & power.simd_lt(POWER_MAX);
            let noise_after = if detector == Detector::Mf {
                filter.pivots[k] = usable.select(one / power, zero);
                self.interference(k, filter.pivots[k]) + noise * filter.pivots[k]
            } else {
                let error = noise * filter.inverse_diagonal(k);
                if detector == Detector::Mmse {
                    usable &= error.simd_lt(1.0 - GAIN_MIN);
                    filter.unbias[k] = one / (one - error);
                }
                error * filter.unbias[k]
            };
            usable &= noise_after.simd_lt(POWER_MAX);
            filter.variance[k] = usable.select(noise_after.max(NOISE_MIN), zero + f32::INFINITY);
            filter.precision[k] = filter.variance[k].recip();
        }
        filter
    }

    /// The power of the other streams in the matched filter's output for `stream`.
    #[inline(always)]
    fn interference(&self, stream: usize, gain: S::f32s) -> S::f32s {
        let mut power = S::f32s::splat(gain.token(), 0.0);
        for j in 0..N {
            if j != stream {
                power += self.lower[j.max(stream)][j.min(stream)].scale(gain).norm_sqr();
            }
        }
        power
    }

    /// Fills in `M` and `D⁻¹` by eliminating one column at a time, and returns the lanes in which
    /// every pivot was sound.
    #[inline(always)]
    fn factor(&self, loading: S::f32s, filter: &mut Filter<S, N>) -> S::mask32s {
        let zero = S::f32s::splat(loading.token(), 0.0);
        let mut sound = S::mask32s::splat(loading.token(), true);
        // Rows of `M` take the place of the columns of `A` that have been eliminated.
        let work = &mut filter.inverse;
        *work = self.lower;
        let mut diagonal = self.diagonal;
        for k in 0..N {
            let pivot = diagonal[k] + loading;
            let absent = self.diagonal[k].simd_le(POWER_MIN);
            sound &= absent | pivot.simd_gt(self.diagonal[k] * PIVOT_MIN);
            filter.pivots[k] = absent.select(zero, pivot.recip());
            // From the bottom up, so that column `k` is still whole above the row at hand.
            for i in (0..N).rev() {
                if i > k {
                    let entry = work[i][k];
                    let multiple = entry.scale(-filter.pivots[k]);
                    diagonal[i] =
                        multiple.re.mul_add(entry.re, multiple.im.mul_add(entry.im, diagonal[i]));
                    for j in 0..N {
                        if j < k {
                            work[i][j] = multiple.mul_add(work[k][j], work[i][j]);
                        } else if j > k && j < i {
                            work[i][j] = multiple.mul_conj_add(work[j][k], work[i][j]);
                        }
                    }
                    work[i][k] = multiple;
                }
            }
        }
        sound
    }
}

impl<S: Simd, const N: usize> Filter<S, N> {
    #[inline(always)]
    fn inverse_diagonal(&self, k: usize) -> S::f32s {
        let mut sum = self.pivots[k];
        for i in 0..N {
            if i > k {
                sum = self.inverse[i][k].norm_sqr().mul_add(self.pivots[i], sum);
            }
        }
        sum
    }

    /// The symbols, from `Hᴴy`. A stream that cannot be detected gives 0.
    #[inline(always)]
    pub(crate) fn apply(&self, matched: &[Cx<S>; N]) -> [Cx<S>; N] {
        let mut symbols = *matched;
        for i in 0..N {
            for j in 0..N {
                if j < i {
                    symbols[i] = self.inverse[i][j].mul_add(matched[j], symbols[i]);
                }
            }
            symbols[i] = symbols[i].scale(self.pivots[i]);
        }
        for k in 0..N {
            for i in 0..N {
                if i > k {
                    symbols[k] = symbols[i].mul_conj_add(self.inverse[i][k], symbols[k]);
                }
            }
            symbols[k] =
                symbols[k].scale(self.unbias[k]).masked(self.variance[k].simd_lt(f32::INFINITY));
        }
        symbols
    }

    /// The weight of one antenna in each stream's symbol, from the channel to that antenna.
    #[inline(always)]
    pub(crate) fn weights(&self, channel: &[Cx<S>; N]) -> [Cx<S>; N] {
        let mut conjugate = *channel;
        for entry in &mut conjugate {
            *entry = entry.conj();
        }
        self.apply(&conjugate)
    }

    /// Replaces the channel, one antenna's row at a time, by that antenna's [`weights`](Self::weights).
    #[inline(always)]
    pub(crate) fn replace_by_weights(
        &self,
        simd: S,
        Links { antennas, streams }: Links,
        channels: &mut Columns,
    ) {
        for antenna in 0..antennas {
            let weights = self.weights(&channels.row(simd, antenna, streams));
            for k in 0..N {
                if k < streams {
                    channels.set(antenna * streams + k, weights[k]);
                }
            }
        }
    }
}

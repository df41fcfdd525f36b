//! All that a device needs to demodulate one frame's data.

use fearless_simd::prelude::*;
use num_complex::Complex32;

use super::estimate::{Estimate, Spectra, total};
use super::mode::Mode;
use super::subcarriers::{ANTENNAS_MAX, BINS, PILOTS, STREAMS_MAX, bin};
use super::track::Tracker;
use crate::device::cpu::{Cx, Isa, lanes, with_simd};
use crate::ops::equalize::Detector;
use crate::ops::equalize::simd::Gram;
use crate::ops::viterbi::WORD_BITS;
use crate::pipeline::record;
use crate::stream::Setup;

/// The soft bit of a noiseless point next to a decision border, on a typical subcarrier.
pub(super) const TYPICAL_SOFT: f32 = 8.0;
/// The most samples that clock drift may move the FFT window by: 140 ppm over the longest frame.
pub(super) const SLIP_MAX: usize = 16;

/// The points of one symbol, as `[stream][bin]`, at levels of ±1, ±3 and so on.
pub(super) const POINTS: usize = STREAMS_MAX * BINS;

record! {
    pub(super) struct FrameJob {
        /// The first symbol's FFT window, in the batch's samples.
        pub first_sample: u32,
        /// The first soft bit, in words of the Viterbi decoder.
        pub first_word: u32,
        /// The symbols of the batch's earlier frames.
        pub first_symbol: u32,
        /// 0 in a batch's unused places.
        pub symbols: u32,
        pub symbol_samples: u32,
        /// 1 if its equalised points are to be stored.
        pub keeps_points: u32,
        pub mode: u32,
        /// In turns a sample.
        pub cfo: f32,
        /// The carrier's phase at the first window, in turns.
        pub carrier: f32,
        pub tracker: Tracker,
        pub dc: [Complex32; ANTENNAS_MAX] as [[f32; 2]; ANTENNAS_MAX],
        /// What each pilot counts for in the tracker's phase error: `[stream][pilot]`.
        pub pilot_weights: [[f32; 4]; STREAMS_MAX],
        /// From equalised points to soft bits: `[stream][bin]`. Before a search, to biased symbols.
        pub soft_gains: [[f32; BINS]; STREAMS_MAX],
        /// `HᴴH` over the noise, for a search: the diagonal, then the parts of the entry below it.
        pub gram: [[f32; BINS]; 4],
        /// The detector, scaled to give levels of ±1, ±3 and so on: `[stream][antenna][re, im][bin]`.
        pub filters: [[[[f32; BINS]; 2]; ANTENNAS_MAX]; STREAMS_MAX],
    }
}

/// The channel from each stream.
pub(super) type Channels = [Spectra; STREAMS_MAX];

impl FrameJob {
    /// The samples of each antenna that it takes in a batch.
    pub(super) fn samples(&self) -> usize {
        (self.symbols * self.symbol_samples) as usize + 2 * SLIP_MAX
    }

    /// A symbol's FFT window, from the first one's, once the symbols have come `slip` samples late.
    #[inline(always)]
    pub(super) fn offset(&self, symbol: usize, slip: i32) -> i32 {
        (symbol as u32 * self.symbol_samples) as i32 + slip
    }

    /// The words that it takes in the Viterbi decoder.
    pub(super) fn words(&self) -> usize {
        (self.symbols as usize * Mode::from_index(self.mode).data_bits()).div_ceil(WORD_BITS)
    }

    /// Fills in everything that follows from the channel.
    pub(super) fn equalize(
        &mut self,
        isa: Isa,
        setup: &Setup,
        channels: &Channels,
        estimate: &Estimate,
    ) {
        let mode = Mode::from_index(self.mode);
        let noises = &estimate.noise[..setup.input.antennas];
        with_simd!(isa, simd => self.solve(simd, setup.detector, channels, noises, &estimate.trust));
        let precisions = &mut self.soft_gains[..mode.streams()];

        self.pilot_weights = [[0.0; 4]; STREAMS_MAX];
        for (weights, precisions) in self.pilot_weights.iter_mut().zip(&*precisions) {
            *weights = PILOTS.map(|subcarrier| precisions[bin(subcarrier)]);
        }
        self.tracker = Tracker::new(&mut self.pilot_weights, mode.half_spacing());

        if setup.search.is_some() && mode.streams() > 1 {
            let bias = |precision: &mut f32| *precision *= mode.half_spacing() / (1.0 + *precision);
            return precisions.as_flattened_mut().iter_mut().for_each(bias);
        }
        // A mean of roots, so that a few strong subcarriers do not push the rest to zero.
        let roots: f32 = precisions.iter().map(|stream| total(&stream.map(f32::sqrt))).sum();
        let typical = (roots / (2 * mode.edge() as usize * mode.streams()) as f32).powi(2);
        // Negative, as Wi-Fi's labels are the complements of the demapper's.
        let scale = -TYPICAL_SOFT / typical.max(f32::MIN_POSITIVE);
        precisions.as_flattened_mut().iter_mut().for_each(|gain| *gain *= scale);
    }

    /// Leaves each stream's precision after detection in `soft_gains`.
    #[inline(always)]
    fn solve<S: Simd>(
        &mut self,
        simd: S,
        detector: Detector,
        channels: &Channels,
        noises: &[f32],
        trust: &[f32; BINS],
    ) {
        let to_levels = Mode::from_index(self.mode).half_spacing().recip();
        for at in (0..BINS).step_by(lanes::<S>()) {
            let mut whitened = [[Cx::zero(simd); STREAMS_MAX]; ANTENNAS_MAX];
            let mut gram = Gram::<S, STREAMS_MAX>::zero(simd);
            for (antenna, noise) in noises.iter().enumerate() {
                let whiten = S::f32s::splat(simd, noise.sqrt().recip());
                for (whitened, channel) in whitened[antenna].iter_mut().zip(channels) {
                    *whitened = Cx::load(simd, &channel[antenna][at..]).scale(whiten);
                }
                gram.add(&whitened[antenna]);
            }
            let trust = S::f32s::from_slice(simd, &trust[at..at + lanes::<S>()]);
            let [first, second, re, im] = &mut self.gram;
            let powers = Cx::<S>::new(gram.diagonal[0], gram.diagonal[1]);
            powers.scale(trust).store_planar(&mut first[at..], &mut second[at..]);
            gram.lower[1][0].scale(trust).store_planar(&mut re[at..], &mut im[at..]);
            let filter = gram.filter(detector, trust.recip());
            for (antenna, noise) in noises.iter().enumerate() {
                let scale = S::f32s::splat(simd, to_levels / noise.sqrt());
                for (weight, filters) in
                    filter.weights(&whitened[antenna]).iter().zip(&mut self.filters)
                {
                    let [re, im] = &mut filters[antenna];
                    weight.scale(scale).store_planar(&mut re[at..], &mut im[at..]);
                }
            }
            for (precision, gains) in filter.precision.iter().zip(&mut self.soft_gains) {
                precision.store_slice(&mut gains[at..at + lanes::<S>()]);
            }
        }
    }
}

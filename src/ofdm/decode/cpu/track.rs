//! Following what each stream's oscillator and clock do during a burst.

use std::f32::consts::TAU;

use fearless_simd::prelude::*;
use num_complex::Complex32;

use super::super::buffers::{Buffers, Shape, Track};
use super::super::steps::Pass;
use super::vectors::{counting, load};
use crate::device::cpu::{Cx, lanes, phasors, with_simd};
use crate::ops::demap::simd::nearest;
use crate::pipeline::Stage;

// kernels/ofdm/burst.cu has the same constants.
/// How much the predicted phase weighs against the pilots, once the drift is known: as much as
/// pilots whose SNRs add up to 20 dB.
const TRUST: f32 = 100.0;
/// The share of each symbol's error that the loops take in.
const DRIFT_STEP: f32 = 0.2;
const GAIN_STEP: f32 = 0.25;
const DELAY_STEP: f32 = 0.1;
const DELAY_RATE_STEP: f32 = 0.0025;

pub(super) fn stage(shape: Shape, buffers: Buffers, pass: Pass) -> Stage {
    let Buffers { symbols, decisions, precision, tracks, tones, .. } = buffers;
    let stage = Stage::new("track").cost(100 * symbols.len(), 24 * symbols.len());
    let stage = stage.reads(precision).reads(tones.pilots).reads(tones.tilts);
    stage.writes(symbols).writes(decisions).writes(tracks).cpu(move |scope| {
        let (isa, pilots, tilts) = (scope.isa(), scope.read(tones.pilots), scope.read(tones.tilts));
        let [symbols, decisions] = [symbols, decisions]
            .map(|all| scope.write(all).chunks_exact_mut(shape.symbols * shape.tones));
        let tracks = scope.write(tracks).chunks_exact_mut(shape.symbols);
        let streams =
            symbols.zip(decisions).zip(tracks).zip(scope.read(precision).chunks_exact(shape.tones));
        scope.for_each(streams, |(((symbols, decisions), tracks), precision)| {
            let stream = Stream { shape: &shape, pilots, tilts, precision };
            with_simd!(isa, simd => stream.follow(simd, pass, symbols, decisions, tracks));
        });
    })
}

/// One stream's tones.
struct Stream<'a> {
    shape: &'a Shape,
    pilots: &'a [Complex32],
    tilts: &'a [f32],
    precision: &'a [f32],
}

/// How a symbol lies against its decisions.
struct Fit {
    gain: Complex32,
    delay: f32,
}

/// `value / |value|`, or 1 where there is no telling.
#[inline(always)]
fn direction(value: Complex32) -> Complex32 {
    let length = value.norm_sqr().sqrt();
    if length > 1e-15 && length < 1e18 { value / length } else { Complex32::ONE }
}

impl Stream<'_> {
    #[inline(always)]
    fn follow<S: Simd>(
        &self,
        simd: S,
        pass: Pass,
        symbols: &mut [Complex32],
        decisions: &mut [Complex32],
        tracks: &mut [Track],
    ) {
        let tones = self.shape.tones;
        let (mut phase, mut drift) = (Complex32::ONE, Complex32::ONE);
        let (mut level, mut delay, mut delay_rate) = (1.0, 0.0, 0.0);
        let rows = symbols.chunks_exact_mut(tones).zip(decisions.chunks_exact_mut(tones));
        for (index, ((row, decisions), track)) in rows.zip(tracks).enumerate() {
            if pass == Pass::First {
                let from_pilots = self.remove_delay(simd, delay, row, decisions);
                let trust = if index < 2 { TRUST / 16.0 } else { TRUST };
                let mut now = direction(from_pilots + phase * drift * trust);
                let fit = self.fit(simd, now * level, row);
                now *= direction(fit.gain);
                *track = Track { gain: now * level, delay, error: 0.0 };

                if index > 0 {
                    let step = DRIFT_STEP.max((index as f32).recip());
                    drift = direction(drift + (now * phase.conj() - drift) * step);
                }
                phase = now;
                level = (level * (1.0 + GAIN_STEP * (fit.gain.norm_sqr().sqrt() - 1.0)))
                    .clamp(0.5, 2.0);
                delay_rate += DELAY_RATE_STEP * fit.delay;
                delay += DELAY_STEP * fit.delay + delay_rate;
            } else {
                // The refined channel has taken in the level.
                track.gain = direction(track.gain);
                self.remove_delay(simd, track.delay, row, decisions);
            }
            track.gain *= direction(self.fit(simd, track.gain, row).gain);
            track.error = self.decide(simd, track.gain, row, decisions);
        }
    }

    /// Leaves each tone's turn in `turns`, and gives the pilots' weighted sum.
    #[inline(always)]
    fn remove_delay<S: Simd>(
        &self,
        simd: S,
        delay: f32,
        row: &mut [Complex32],
        turns: &mut [Complex32],
    ) -> Complex32 {
        let mut pilots = Cx::zero(simd);
        for tone in (0..row.len()).step_by(lanes::<S>()) {
            let turn = phasors::<S>(load(simd, &self.tilts[tone..]) * -delay);
            let value = Cx::load(simd, &row[tone..]).mul_conj(turn);
            value.store(&mut row[tone..]);
            turn.store(&mut turns[tone..]);
            let weighted = value.scale(load(simd, &self.precision[tone..]));
            pilots = weighted.mul_conj_add(Cx::load(simd, &self.pilots[tone..]), pilots);
        }
        pilots.sum()
    }

    /// The nearest points, or the pilots.
    #[inline(always)]
    fn points<S: Simd>(&self, simd: S, tone: usize, value: Cx<S>) -> (Cx<S>, S::mask32s) {
        let is_data = counting(simd, tone).simd_lt(self.shape.data_tones as f32);
        let data = nearest(self.shape.modulation, value).masked(is_data);
        (data + Cx::load(simd, &self.pilots[tone..]), is_data)
    }

    /// What is left once `gain` is taken out.
    #[inline(always)]
    fn fit<S: Simd>(&self, simd: S, gain: Complex32, row: &[Complex32]) -> Fit {
        let undo = Cx::splat(simd, gain.inv());
        let (mut product, mut slope) = (Cx::zero(simd), Cx::zero(simd));
        let mut energy = product.re;
        for tone in (0..row.len()).step_by(lanes::<S>()) {
            let value = Cx::load(simd, &row[tone..]) * undo;
            let (point, _) = self.points(simd, tone, value);
            let (weight, tilt) =
                (load(simd, &self.precision[tone..]), load(simd, &self.tilts[tone..]));
            let (term, power) = (value.mul_conj(point).scale(weight), point.norm_sqr() * weight);
            product = product + term;
            energy += power;
            slope = slope + Cx::new(term.im * tilt, power * tilt * tilt);
        }
        let (energy, slope) = (energy.reduce_sum(), slope.sum());
        Fit {
            gain: if energy > 0.0 { product.sum() / energy } else { Complex32::ONE },
            delay: if slope.im > 0.0 {
                (-slope.re / (TAU * slope.im)).clamp(-0.5, 0.5)
            } else {
                0.0
            },
        }
    }

    /// Corrects the row, replaces the turns with decisions, and gives the squared error.
    #[inline(always)]
    fn decide<S: Simd>(
        &self,
        simd: S,
        gain: Complex32,
        row: &mut [Complex32],
        turns: &mut [Complex32],
    ) -> f32 {
        let (undo, redo) = (Cx::splat(simd, gain.inv()), Cx::splat(simd, direction(gain)));
        let mut error = S::f32s::splat(simd, 0.0);
        for tone in (0..row.len()).step_by(lanes::<S>()) {
            let value = Cx::load(simd, &row[tone..]) * undo;
            let (point, is_data) = self.points(simd, tone, value);
            error += (value - point).masked(is_data).norm_sqr();
            value.store(&mut row[tone..]);
            (point * redo * Cx::load(simd, &turns[tone..])).store(&mut turns[tone..]);
        }
        error.reduce_sum()
    }
}

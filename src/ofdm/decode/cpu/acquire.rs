//! From samples to tones, and a first channel estimate.

use std::f32::consts::TAU;

use fearless_simd::prelude::*;
use num_complex::Complex32;

use super::super::buffers::{Buffers, Pairs, Shape, Window};
use super::vectors::counting;
use crate::device::cpu::{Cx, lanes, phasors, with_simd};
use crate::ops::fft::{Direction, RowPlan};
use crate::pipeline::{Planner, Stage};

/// About this many values are transformed with one call.
const GROUP_LEN: usize = 2048;
/// An estimate of the DC is used if it is this many variances from zero.
const DC_MIN: f32 = 4.0;
/// Where bin 0 is used, it must also have the power of this many bins.
const CENTRE_BINS: f32 = 16.0;

pub(super) fn offset(shape: Shape, buffers: Buffers) -> Stage {
    let Buffers { samples, windows, pairs, .. } = buffers;
    let stage = Stage::new("frequency offset").cost(2 * samples.len(), 2 * samples.len());
    stage.reads(samples).reads(windows).writes(pairs).cpu(move |scope| {
        let (isa, windows) = (scope.isa(), scope.read(windows));
        for (sums, row) in
            scope.write(pairs).iter_mut().zip(scope.read(samples).chunks_exact(shape.samples))
        {
            *sums = with_simd!(isa, simd => sum_pairs(simd, row, windows, shape.fft_size))
                .conclude(&shape);
        }
    })
}

/// Sums over one antenna's pairs, each less `origin`, which keeps a strong DC from costing precision.
struct Sums {
    origin: Complex32,
    early: Complex32,
    late: Complex32,
    correlation: Complex32,
    energy: f32,
    count: f32,
}

#[inline(always)]
fn sum_pairs<S: Simd>(simd: S, row: &[Complex32], windows: &[Window], lag: usize) -> Sums {
    let origin = row[windows[0].start as usize];
    let [mut earlies, mut lates, mut correlation] = [Cx::zero(simd); 3];
    let (mut energy, mut total, shift) = (correlation.re, 0, Cx::splat(simd, origin));
    for window in windows {
        let (start, count) = (window.pairs_start as usize, window.pairs as usize);
        for done in (0..count).step_by(lanes::<S>()) {
            let inside = counting(simd, done).simd_lt(count as f32);
            let early = (Cx::load_partial(simd, &row[start + done..]) - shift).masked(inside);
            let late = (Cx::load_partial(simd, &row[start + done + lag..]) - shift).masked(inside);
            (earlies, lates) = (earlies + early, lates + late);
            correlation = late.mul_conj_add(early, correlation);
            energy += early.norm_sqr() + late.norm_sqr();
        }
        total += count;
    }
    let (early, late, correlation) = (earlies.sum(), lates.sum(), correlation.sum());
    Sums {
        origin,
        early,
        late,
        correlation,
        energy: energy.reduce_sum() / 2.0,
        count: total as f32,
    }
}

impl Sums {
    fn conclude(&self, shape: &Shape) -> Pairs {
        let count = self.count.max(1.0);
        let (early, late) = (self.early / count, self.late / count);
        let power = self.energy / count - 0.5 * (early.norm_sqr() + late.norm_sqr());
        if power < 1e-34 {
            return Pairs {
                correlation: Complex32::ZERO,
                dc: self.origin,
                noise: 0.0,
                padding: 0.0,
            };
        }
        let correlation = (self.correlation / count - late * early.conj()) / power;
        let shared = correlation.norm().max(1e-6);
        let unshared = (1.0 - shared).max(1e-5);

        // The signal's own mean turns with the carrier from the early samples to the late ones. With
        // little offset that tells nothing, but then an error stays in bin 0.
        let (moved, density) =
            (1.0 - correlation / shared, shape.fft_size as f32 / shape.used_tones as f32);
        let certainty = moved.norm_sqr() + 2.0 * unshared / density;
        let dc = self.origin + early + moved.conj() * (late - early) / certainty;
        let variance = 2.0 * unshared / (count * certainty);
        let own = if shape.uses_centre { CENTRE_BINS / shape.used_tones as f32 } else { 0.0 };
        let is_clear = dc.norm_sqr() > power * (DC_MIN * variance + own);
        Pairs {
            correlation: correlation * (shared / unshared),
            dc: if is_clear { dc } else { Complex32::ZERO },
            noise: unshared * power,
            padding: 0.0,
        }
    }
}

/// The frequency offset in subcarrier spacings.
pub(super) fn coarse_offset(pairs: &[Pairs]) -> f32 {
    pairs.iter().map(|sums| sums.correlation).sum::<Complex32>().arg() / TAU
}

pub(super) fn transform(shape: Shape, buffers: Buffers, planner: &mut Planner) -> Stage {
    let Buffers { samples, windows, pairs, received, tones, .. } = buffers;
    let (size, group) = (shape.fft_size, GROUP_LEN.div_ceil(shape.fft_size));
    let scratch_len = group * size + RowPlan::scratch_len(size);
    let scratch = planner.scratch_buf("FFT scratch", scratch_len * planner.threads());
    let fft = RowPlan::new(planner, size, Direction::Forward);
    let flops = (5 * size.ilog2() as usize + 12) * size * shape.windows() * shape.antennas;
    let stage = Stage::new("fft").cost(flops, 8 * (samples.len() + received.len()));
    let stage = stage.reads(samples).reads(windows).reads(pairs).reads(tones.bins);
    stage.writes(scratch).writes(received).cpu_with(
        move || fft.build(),
        move |fft, scope| {
            let (isa, windows) = (scope.isa(), scope.read(windows));
            let bins = &scope.read(tones.bins)[..shape.used_tones];
            let turns = -f64::from(coarse_offset(scope.read(pairs))) / size as f64;
            let outputs = scope.write(received).chunks_exact_mut(shape.windows() * shape.tones);
            let antennas = scope.read(samples).chunks_exact(shape.samples).zip(scope.read(pairs));
            let states = scope.write(scratch).chunks_exact_mut(scratch_len);
            scope.for_each_with(states, antennas.zip(outputs), |scratch, ((row, pairs), output)| {
                let (spectra, scratch) = scratch.split_at_mut(group * size);
                for (windows, output) in
                    windows.chunks(group).zip(output.chunks_mut(group * shape.tones))
                {
                    let spectra = &mut spectra[..windows.len() * size];
                    with_simd!(isa, simd => cut_windows(simd, row, windows, pairs.dc, turns, spectra));
                    fft.run(spectra, scratch);
                    for (spectrum, output) in
                        spectra.chunks_exact(size).zip(output.chunks_exact_mut(shape.tones))
                    {
                        output
                            .iter_mut()
                            .zip(bins)
                            .for_each(|(tone, &bin)| *tone = spectrum[bin as usize]);
                        output[bins.len()..].fill(Complex32::ZERO);
                    }
                }
            });
        },
    )
}

/// Copies windows out without their `dc`, turning each sample by `turns` more than the one before.
#[inline(always)]
fn cut_windows<S: Simd>(
    simd: S,
    row: &[Complex32],
    windows: &[Window],
    dc: Complex32,
    turns: f64,
    out: &mut [Complex32],
) {
    let size = out.len() / windows.len();
    for (window, out) in windows.iter().zip(out.chunks_exact_mut(size)) {
        let first = (turns * f64::from(window.start)).fract() as f32;
        let samples = &row[window.start as usize..][..size];
        for at in (0..size).step_by(lanes::<S>()) {
            let turn = phasors::<S>(counting(simd, at) * turns as f32 + first);
            let centred = Cx::load_partial(simd, &samples[at..]) - Cx::splat(simd, dc);
            (centred * turn).store_partial(&mut out[at..]);
        }
    }
}

pub(super) fn train(shape: Shape, buffers: Buffers) -> Stage {
    let Buffers { received, pairs, tones, channel, noise, .. } = buffers;
    let Shape { streams, repeats, .. } = shape;
    let stage =
        Stage::new("train").cost(8 * repeats * channel.len(), 8 * (repeats + 1) * channel.len());
    stage.reads(received).reads(pairs).reads(tones.training).writes(channel).writes(noise).cpu(
        move |scope| {
            let (received, training) = (scope.read(received), scope.read(tones.training));
            for (link, row) in scope.write(channel).chunks_exact_mut(shape.tones).enumerate() {
                let first = link / streams * shape.windows() + link % streams * repeats;
                for (tone, gain) in row.iter_mut().enumerate() {
                    let copies = (first..first + repeats)
                        .map(|window| received[window * shape.tones + tone]);
                    let weight =
                        (repeats as f32 * training[tone].norm_sqr()).max(f32::MIN_POSITIVE);
                    *gain = copies.sum::<Complex32>() * training[tone].conj() / weight;
                }
            }
            for (row, sums) in
                scope.write(noise).chunks_exact_mut(shape.tones).zip(scope.read(pairs))
            {
                row.fill(first_noise(&shape, sums));
            }
        },
    )
}

/// What the pairs do not share is noise. The channel's error counts as noise too.
fn first_noise(shape: &Shape, sums: &Pairs) -> f32 {
    let with_error = 1.0 + shape.streams as f32 / shape.repeats as f32;
    sums.noise * shape.fft_size as f32 * with_error
}

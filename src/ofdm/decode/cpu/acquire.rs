//! From samples to tones, and a first channel estimate.

use std::f32::consts::TAU;

use bytemuck::Zeroable;
use fearless_simd::prelude::*;
use num_complex::Complex32;

use super::super::buffers::{Buffers, Pairs, Shape, Window};
use super::counting;
use crate::device::cpu::{Cx, lanes, phasors, with_simd};
use crate::ops::fft::{Direction, RowPlan};
use crate::pipeline::{Planner, Stage};

/// About this many values are transformed with one call.
const GROUP_LEN: usize = 2048;

pub(super) fn offset(shape: Shape, buffers: Buffers) -> Stage {
    let Buffers { samples, windows, pairs, .. } = buffers;
    let stage = Stage::new("frequency offset").cost(2 * samples.len(), 2 * samples.len());
    stage.reads(samples).reads(windows).writes(pairs).cpu(move |scope| {
        let (isa, windows) = (scope.isa(), scope.read(windows));
        for (sums, row) in
            scope.write(pairs).iter_mut().zip(scope.read(samples).chunks_exact(shape.samples))
        {
            *sums = with_simd!(isa, simd => sum_pairs(simd, row, windows, shape.fft_size));
        }
    })
}

#[inline(always)]
fn sum_pairs<S: Simd>(simd: S, row: &[Complex32], windows: &[Window], lag: usize) -> Pairs {
    let mut correlation = Cx::zero(simd);
    let (mut energy, mut sums) = (correlation.re, Pairs::zeroed());
    for window in windows {
        let (start, count) = (window.pairs_start as usize, window.pairs as usize);
        for done in (0..count).step_by(lanes::<S>()) {
            let inside = counting(simd, done).simd_lt(count as f32);
            let early = Cx::load_partial(simd, &row[start + done..]).masked(inside);
            let late = Cx::load_partial(simd, &row[start + done + lag..]).masked(inside);
            correlation = late.mul_conj_add(early, correlation);
            energy += early.norm_sqr() + late.norm_sqr();
        }
        sums.count += count as f32;
    }
    Pairs { correlation: correlation.sum(), energy: energy.reduce_sum() / 2.0, ..sums }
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
            let antennas = scope.read(samples).chunks_exact(shape.samples).zip(outputs);
            let states = scope.write(scratch).chunks_exact_mut(scratch_len);
            scope.for_each_with(states, antennas, |scratch, (row, output)| {
                let (spectra, scratch) = scratch.split_at_mut(group * size);
                for (windows, output) in
                    windows.chunks(group).zip(output.chunks_mut(group * shape.tones))
                {
                    let spectra = &mut spectra[..windows.len() * size];
                    with_simd!(isa, simd => cut_windows(simd, row, windows, turns, spectra));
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

/// Copies windows out, turning each sample by `turns` more than the one before.
#[inline(always)]
fn cut_windows<S: Simd>(
    simd: S,
    row: &[Complex32],
    windows: &[Window],
    turns: f64,
    out: &mut [Complex32],
) {
    let size = out.len() / windows.len();
    for (window, out) in windows.iter().zip(out.chunks_exact_mut(size)) {
        let first = (turns * f64::from(window.start)).fract() as f32;
        let samples = &row[window.start as usize..][..size];
        for at in (0..size).step_by(lanes::<S>()) {
            let turn = phasors::<S>(counting(simd, at) * turns as f32 + first);
            (Cx::load_partial(simd, &samples[at..]) * turn).store_partial(&mut out[at..]);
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
    let unshared = (sums.energy - sums.correlation.norm()).max(sums.energy * 1e-5);
    let with_error = 1.0 + shape.streams as f32 / shape.repeats as f32;
    unshared / sums.count.max(1.0) * shape.fft_size as f32 * with_error
}

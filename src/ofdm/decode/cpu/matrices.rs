//! The two small systems that are solved in every tone: for the symbols, and for the channel.

// Several arrays are indexed in step, in loops that must unroll.
#![allow(clippy::needless_range_loop)]

use fearless_simd::prelude::*;
use num_complex::Complex32;

use super::super::buffers::{Buffers, Shape};
use crate::device::cpu::{Cx, lanes, with_simd};
use crate::ofdm::config::ANTENNAS_MAX;
use crate::ops::equalize::Detector;
use crate::ops::equalize::simd::{Gram, add_matched};
use crate::pipeline::Stage;

/// Noise is taken for at least this share of the signal, which is about what `f32` resolves.
const NOISE_FLOOR: f32 = 1e-7;

/// Calls a function with the smallest matrix that holds the streams. Zero columns do no harm.
macro_rules! sized {
    ($isa:expr, $streams:expr, $function:ident($($argument:expr),*)) => {
        match $streams {
            ..=2 => with_simd!($isa, simd => $function::<_, 2>(simd, $($argument),*)),
            ..=4 => with_simd!($isa, simd => $function::<_, 4>(simd, $($argument),*)),
            _ => with_simd!($isa, simd => $function::<_, 8>(simd, $($argument),*)),
        }
    };
}

/// One vector from each of `count` rows that lie `pitch` apart.
#[inline(always)]
pub(super) fn column<S: Simd, const N: usize>(
    simd: S,
    rows: &[Complex32],
    pitch: usize,
    count: usize,
) -> [Cx<S>; N] {
    let mut column = [Cx::zero(simd); N];
    for row in 0..N {
        if row < count {
            column[row] = Cx::load(simd, &rows[row * pitch..]);
        }
    }
    column
}

/// For each antenna, what scales its noise to 1. Zero for one that is dead.
pub(super) fn whitening(
    shape: &Shape,
    noise: &[f32],
    channel: &[Complex32],
) -> [f32; ANTENNAS_MAX] {
    let mut scales = [0.0; ANTENNAS_MAX];
    let antennas =
        noise.chunks_exact(shape.tones).zip(channel.chunks_exact(shape.streams * shape.tones));
    for (scale, (noise, channel)) in scales.iter_mut().zip(antennas) {
        let signal: f32 = channel.iter().map(Complex32::norm_sqr).sum();
        let sum = noise[..shape.used_tones].iter().sum::<f32>().max(signal * NOISE_FLOOR);
        *scale = if sum > 1e-30 { (shape.used_tones as f32 / sum).sqrt() } else { 0.0 };
    }
    scales
}

pub(super) fn detect(shape: Shape, buffers: Buffers) -> Stage {
    let Buffers { received, channel, noise, precision, symbols, .. } = buffers;
    let (flops, bytes) = shape.matrix_cost(1);
    let stage = Stage::new("detect").cost(flops, bytes).reads(received).reads(channel).reads(noise);
    stage.writes(precision).writes(symbols).cpu(move |scope| {
        let (received, channel) = (scope.read(received), scope.read(channel));
        let scales = whitening(&shape, scope.read(noise), channel);
        let (precision, symbols) = (scope.write(precision), scope.write(symbols));
        sized!(
            scope.isa(),
            shape.streams,
            detect_tones(&shape, received, channel, &scales, precision, symbols)
        );
    })
}

#[inline(always)]
fn detect_tones<S: Simd, const N: usize>(
    simd: S,
    shape: &Shape,
    received: &[Complex32],
    channel: &[Complex32],
    scales: &[f32],
    precision: &mut [f32],
    symbols: &mut [Complex32],
) {
    let Shape { antennas, streams, tones, .. } = *shape;
    let antenna_pitch = shape.windows() * tones;
    let mut weights = [[Cx::zero(simd); N]; ANTENNAS_MAX];
    let weights = &mut weights[..antennas];
    for tone in (0..tones).step_by(lanes::<S>()) {
        let mut gram = Gram::<S, N>::zero(simd);
        for (antenna, whitened) in weights.iter_mut().enumerate() {
            *whitened = column(simd, &channel[antenna * streams * tones + tone..], tones, streams);
            for link in whitened.iter_mut() {
                *link = link.scale(S::f32s::splat(simd, scales[antenna]));
            }
            gram.add(whitened);
        }
        let filter = gram.filter(shape.detector, S::f32s::splat(simd, 1.0));
        for (antenna, row) in weights.iter_mut().enumerate() {
            *row = filter.weights(row);
            for weight in row.iter_mut() {
                *weight = weight.scale(S::f32s::splat(simd, scales[antenna]));
            }
        }
        for stream in 0..streams {
            filter.precision[stream]
                .store_slice(&mut precision[stream * tones + tone..][..lanes::<S>()]);
        }
        for symbol in 0..shape.symbols {
            let received = &received[(streams * shape.repeats + symbol) * tones + tone..];
            let mut sums = [Cx::zero(simd); N];
            for (antenna, weights) in weights.iter().enumerate() {
                let value = Cx::load(simd, &received[antenna * antenna_pitch..]);
                for stream in 0..N {
                    sums[stream] = weights[stream].mul_add(value, sums[stream]);
                }
            }
            for stream in 0..N {
                if stream < streams {
                    sums[stream]
                        .store(&mut symbols[(stream * shape.symbols + symbol) * tones + tone..]);
                }
            }
        }
    }
}

/// What was received, and what is taken to have been sent.
#[derive(Clone, Copy)]
struct Observations<'a> {
    received: &'a [Complex32],
    decisions: &'a [Complex32],
    training: &'a [Complex32],
}

pub(super) fn refine(shape: Shape, buffers: Buffers) -> Stage {
    let Buffers { received, decisions, tones, channel, noise, .. } = buffers;
    let (flops, bytes) = shape.matrix_cost(2);
    let stage = Stage::new("refine").cost(flops, bytes).reads(received).reads(decisions);
    stage.reads(tones.training).writes(channel).writes(noise).cpu(move |scope| {
        let inputs = Observations {
            received: scope.read(received),
            decisions: scope.read(decisions),
            training: scope.read(tones.training),
        };
        let (channel, noise) = (scope.write(channel), scope.write(noise));
        sized!(scope.isa(), shape.streams, refine_tones(&shape, inputs, channel, noise));
    })
}

/// What all streams sent in one window.
#[inline(always)]
fn sent<S: Simd, const N: usize>(
    simd: S,
    shape: &Shape,
    window: usize,
    (decisions, training): (&[Complex32], Cx<S>),
) -> [Cx<S>; N] {
    if let Some(symbol) = window.checked_sub(shape.streams * shape.repeats) {
        let pitch = shape.symbols * shape.tones;
        return column(simd, &decisions[symbol * shape.tones..], pitch, shape.streams);
    }
    let mut alone = [Cx::zero(simd); N];
    for stream in 0..N {
        if stream == window / shape.repeats {
            alone[stream] = training;
        }
    }
    alone
}

/// Least squares for the channel is zero forcing, with windows in the place of antennas.
#[inline(always)]
fn refine_tones<S: Simd, const N: usize>(
    simd: S,
    shape: &Shape,
    observations: Observations<'_>,
    channel: &mut [Complex32],
    noise: &mut [f32],
) {
    let Shape { streams, tones, .. } = *shape;
    let Observations { received, decisions, training } = observations;
    let freedom = (shape.windows() - streams) as f32;
    for tone in (0..tones).step_by(lanes::<S>()) {
        let known = (&decisions[tone..], Cx::load(simd, &training[tone..]));
        let mut gram = Gram::<S, N>::zero(simd);
        for window in 0..shape.windows() {
            gram.add(&sent(simd, shape, window, known));
        }
        let filter = gram.filter(Detector::Zf, S::f32s::splat(simd, 1.0));
        for (antenna, rows) in received.chunks_exact(shape.windows() * tones).enumerate() {
            let mut matched = [Cx::zero(simd); N];
            let mut left = S::f32s::splat(simd, 0.0);
            for (window, row) in rows.chunks_exact(tones).enumerate() {
                let value = Cx::load(simd, &row[tone..]);
                add_matched(&mut matched, &sent(simd, shape, window, known), value);
                left += value.norm_sqr();
            }
            // The fit takes this much of the energy, and noise is the rest.
            let links = filter.apply(&matched);
            for stream in 0..N {
                left -= links[stream].mul_conj(matched[stream]).re;
                if stream < streams {
                    links[stream]
                        .store(&mut channel[(antenna * streams + stream) * tones + tone..]);
                }
            }
            (left / freedom).store_slice(&mut noise[antenna * tones + tone..][..lanes::<S>()]);
        }
    }
}

//! One frame's data symbols to soft bits, on the CPU. kernels/wifi.cu is the CUDA form.

use std::f32::consts::TAU;

use fearless_simd::prelude::*;
use fearless_simd::{f32x4, i32x16};

use super::deinterleave::{BitPlanes, Columns, TILE, deinterleave};
use super::job::Job;
use super::mode::{Mode, PLANES_PER_STREAM};
use super::planes::{Planes, Transform};
use super::search::search_symbol;
use super::subcarriers::{ANTENNAS_MAX, BINS, PILOTS, STREAMS_MAX, Spectrum, bin, subcarrier};
use super::track::{GAIN_STEP, Tracker};
use crate::device::cpu::{Cx, Isa, cos_sin, lanes, phasors, ramp, with_simd};
use crate::ops::demap::simd::axis_llrs;
use crate::ops::search::Search;

/// One stream's subcarriers in one symbol: real parts, then imaginary parts.
pub(super) type Points = [[f32; BINS]; 2];

/// What one thread works in.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
pub(super) struct Scratch {
    spectra: [Spectrum; TILE * ANTENNAS_MAX],
    points: [[Points; STREAMS_MAX]; TILE],
    levels: [[[i32; BINS]; PLANES_PER_STREAM]; STREAMS_MAX],
    bits: [BitPlanes; TILE],
    columns: Columns,
}

/// What undoes a symbol's rotation and gain: subcarrier `k` is turned by `phase + k · slope`.
#[derive(Clone, Copy)]
pub(super) struct Correction {
    phase: f32,
    slope: f32,
    pub scale: f32,
}

impl Correction {
    /// For the bins from `at` on.
    #[inline(always)]
    pub(super) fn turn<S: Simd>(self, simd: S, at: usize) -> Cx<S> {
        phasors((ramp(simd) + subcarrier(at) as f32).mul_add(self.slope, self.phase))
    }
}

/// What all frames of a batch share.
#[derive(Clone, Copy)]
pub(super) struct Demodulator<'a> {
    pub isa: Isa,
    pub transform: &'a Transform<BINS>,
    pub places: &'a [u16],
    pub search: Option<Search>,
    pub planes: Planes<'a>,
}

impl Demodulator<'_> {
    /// Fills `soft` with two soft bits for each data bit of the job's symbols.
    pub(super) fn run(self, job: &Job, soft: &mut [i8], scratch: &mut Scratch) {
        let Self { isa, transform, places, planes, .. } = self;
        let mode = Mode::from_index(job.mode);
        let search = self.search.filter(|_| mode.streams() > 1);
        let mut tracker = job.tracker;
        let per_symbol = 2 * mode.data_bits();
        let soft = &mut soft[..job.symbols as usize * per_symbol];
        for (tile, soft) in soft.chunks_mut(TILE * per_symbol).enumerate() {
            let symbols = tile * TILE..tile * TILE + soft.len() / per_symbol;
            let tile = Tile { job, mode, planes, search, symbols, slip: tracker.slip() };
            with_simd!(isa, simd => {
                tile.demodulate(simd, transform, &mut tracker, scratch);
                deinterleave(simd, places, mode, &scratch.bits, &mut scratch.columns, soft);
            });
        }
    }
}

/// A few symbols. The FFT window moves only between tiles.
struct Tile<'a> {
    job: &'a Job,
    mode: Mode,
    planes: Planes<'a>,
    search: Option<Search>,
    symbols: std::ops::Range<usize>,
    slip: i32,
}

impl Tile<'_> {
    #[inline(always)]
    fn demodulate<S: Simd>(
        &self,
        simd: S,
        transform: &Transform<BINS>,
        tracker: &mut Tracker,
        scratch: &mut Scratch,
    ) {
        let Scratch { spectra, points, levels, bits, .. } = scratch;
        let (antennas, streams) = (self.planes.antennas, self.mode.streams());
        let spectra = &mut spectra[..self.symbols.len() * antennas];
        self.cut(simd, spectra);
        transform.run(spectra);
        for (spectra, points) in spectra.chunks_exact(antennas).zip(&mut *points) {
            for (stream, points) in points[..streams].iter_mut().enumerate() {
                self.equalize(simd, stream, spectra, points);
            }
        }
        // All of the tile first, so that demapping never waits for the tracker's long chain.
        let mut corrections = [Correction { phase: 0.0, slope: 0.0, scale: 0.0 }; TILE];
        for ((symbol, points), correction) in
            self.symbols.clone().zip(&*points).zip(&mut corrections)
        {
            *correction = self.track(simd, tracker, symbol, &points[..streams]);
        }
        let per_subcarrier = self.mode.bits_per_subcarrier();
        for ((points, correction), bits) in
            points.iter().zip(corrections).zip(bits).take(self.symbols.len())
        {
            if let Some(search) = &self.search {
                search_symbol(simd, search, self.job, points, correction, levels);
            }
            for (stream, bits) in
                bits.chunks_exact_mut(PLANES_PER_STREAM * BINS).take(streams).enumerate()
            {
                let (points, gains, levels) =
                    (&points[stream], &self.job.soft_gains[stream], &mut levels[stream]);
                match per_subcarrier {
                    _ if self.search.is_some() => {}
                    6 => demap::<S, 3>(simd, points, correction, gains, levels),
                    4 => demap::<S, 2>(simd, points, correction, gains, levels),
                    _ => demap::<S, 1>(simd, points, correction, gains, levels),
                }
                narrow(simd, &levels[..per_subcarrier], bits);
            }
        }
    }

    /// A symbol's FFT window, from the first one's.
    #[inline(always)]
    fn offset(&self, symbol: usize) -> i32 {
        (symbol as u32 * self.job.symbol_samples) as i32 + self.slip
    }

    /// The windows, without DC and with the carrier standing still inside each.
    #[inline(always)]
    fn cut<S: Simd>(&self, simd: S, spectra: &mut [Spectrum]) {
        let mut turns = [Cx::zero(simd); BINS / 4];
        for (part, turn) in turns[..BINS / lanes::<S>()].iter_mut().enumerate() {
            *turn = phasors((ramp(simd) + (part * lanes::<S>()) as f32) * -self.job.cfo);
        }
        for antenna in 0..self.planes.antennas {
            let (samples, dc) =
                (self.planes.antenna(antenna), Cx::splat(simd, self.job.dc[antenna]));
            for (index, symbol) in self.symbols.clone().enumerate() {
                let first = self.job.first_sample.wrapping_add_signed(self.offset(symbol)) as usize;
                let samples = &samples[first..first + BINS];
                let out = &mut spectra[index * self.planes.antennas + antenna];
                for (part, &turn) in turns[..BINS / lanes::<S>()].iter().enumerate() {
                    let at = part * lanes::<S>();
                    ((Cx::load(simd, &samples[at..]) - dc) * turn).store(&mut out[at..]);
                }
            }
        }
    }

    #[inline(always)]
    fn equalize<S: Simd>(&self, simd: S, stream: usize, spectra: &[Spectrum], points: &mut Points) {
        for part in 0..BINS / lanes::<S>() {
            let at = part * lanes::<S>();
            let mut sum = Cx::zero(simd);
            for (spectrum, [re, im]) in spectra.iter().zip(&self.job.filters[stream]) {
                let filter = Cx::load_planar(simd, &re[at..], &im[at..]);
                sum = Cx::load(simd, &spectrum[at..]).mul_add(filter, sum);
            }
            let [re, im] = points;
            sum.store_planar(&mut re[at..], &mut im[at..]);
        }
    }

    #[inline(always)]
    fn track<S: Simd>(
        &self,
        simd: S,
        tracker: &mut Tracker,
        symbol: usize,
        points: &[Points],
    ) -> Correction {
        const BINS_OF: [usize; 4] =
            [bin(PILOTS[0]), bin(PILOTS[1]), bin(PILOTS[2]), bin(PILOTS[3])];
        let (mut re, mut im) = (f32x4::splat(simd, 0.0), f32x4::splat(simd, 0.0));
        for (stream, points) in points.iter().enumerate() {
            let signs = f32x4::load_array(simd, self.mode.pilots(stream).values(symbol));
            let weights = signs * f32x4::load_array(simd, self.job.pilot_weights[stream]);
            for (sum, parts) in [&mut re, &mut im].into_iter().zip(points) {
                let [a, b, c, d] = BINS_OF;
                *sum += weights * f32x4::load_array(simd, [parts[a], parts[b], parts[c], parts[d]]);
            }
        }
        let carrier = self.job.cfo * self.offset(symbol) as f32;
        let carrier = self.job.carrier + (carrier - carrier as i32 as f32);
        let slipped = self.slip as f32 / BINS as f32;
        let subcarriers = f32x4::load_array(simd, PILOTS.map(|subcarrier| subcarrier as f32));
        let arms = subcarriers - tracker.centre;

        tracker.phase.predict();
        tracker.slope.predict();
        let known = subcarriers.mul_add(slipped, carrier);
        let (cosine, sine) =
            cos_sin(arms.mul_add(tracker.slope.value, known + tracker.phase.value));
        let errors = (im * cosine - re * sine) * (TAU * tracker.gain).recip();
        tracker.phase.correct(errors.reduce_sum());
        tracker.slope.correct((errors * arms).reduce_sum() * tracker.leverage);
        let gain = (re * cosine + im * sine).reduce_sum().clamp(0.25, 4.0);
        tracker.gain += GAIN_STEP * (gain - tracker.gain);
        Correction {
            phase: tracker.centre * tracker.slope.value - tracker.phase.value - carrier,
            slope: -tracker.slope.value - slipped,
            scale: tracker.gain.recip(),
        }
    }
}

/// The soft bits of the real axis and then of the imaginary one, `BITS` on each.
#[inline(always)]
fn demap<S: Simd, const BITS: usize>(
    simd: S,
    [re, im]: &Points,
    correction: Correction,
    gains: &[f32; BINS],
    levels: &mut [[i32; BINS]; PLANES_PER_STREAM],
) {
    // Two short loops overlap in the core better than one long one.
    let mut turned = [Cx::zero(simd); BINS / 4];
    let turned = &mut turned[..BINS / lanes::<S>()];
    for (part, turned) in turned.iter_mut().enumerate() {
        let at = part * lanes::<S>();
        let turn = correction.turn(simd, at).scale(S::f32s::splat(simd, correction.scale));
        *turned = Cx::load_planar(simd, &re[at..], &im[at..]) * turn;
    }
    for (part, point) in turned.iter().enumerate() {
        let at = part * lanes::<S>();
        let gain = S::f32s::from_slice(simd, &gains[at..at + lanes::<S>()]);
        for (axis, position) in [point.re, point.im].into_iter().enumerate() {
            for (bit, llr) in axis_llrs::<S, BITS>(position, gain).into_iter().enumerate() {
                round_into::<S>(llr, &mut levels[axis * BITS + bit][at..]);
            }
        }
    }
}

/// Adding 1.5 · 2²³ leaves the rounded value in the low bits.
#[inline(always)]
pub(super) fn round_into<S: Simd>(soft: S::f32s, levels: &mut [i32]) {
    const BIAS: f32 = 12_582_912.0;
    let biased: S::i32s = (soft + BIAS).bitcast();
    let rounded = biased - BIAS.to_bits() as i32;
    rounded.store_slice(&mut levels[..lanes::<S>()]);
}

/// Each level as a byte, saturating.
#[inline(always)]
fn narrow<S: Simd>(simd: S, levels: &[[i32; BINS]], bits: &mut [i8]) {
    for (levels, bits) in levels.iter().zip(bits.chunks_exact_mut(BINS)) {
        let (low, high) = levels.split_at(BINS / 2);
        let low = simd.saturating_narrow_i32x16(
            i32x16::from_slice(simd, &low[..16]),
            i32x16::from_slice(simd, &low[16..]),
        );
        let high = simd.saturating_narrow_i32x16(
            i32x16::from_slice(simd, &high[..16]),
            i32x16::from_slice(simd, &high[16..]),
        );
        simd.saturating_narrow_i16x32(low, high).store_slice(bits);
    }
}

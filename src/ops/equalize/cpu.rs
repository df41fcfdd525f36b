//! The detectors on a CPU: a vector's worth of items at a time is transposed into lanes.

use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::prelude::*;
use num_complex::Complex32;

use super::simd::{Gram, Links, PIVOT_MIN, POWER_MAX, add_matched};
use super::{Buffers, Detector, Equalize, Noise};
use crate::device::cpu::transpose::{
    Columns, columns_len, eight_to_lanes, from_lanes, load_some, to_lanes,
};
use crate::device::cpu::{Cx, Isa, lanes, prefetch, vectorize, with_simd};
use crate::pipeline::{Planner, Stage};

/// About this many channel entries go to a thread at a time.
const TASK_ENTRIES: usize = 16384;

/// The `f32` in each part of a thread's scratch, in the order of [`Tile`].
const fn part_lens(job: &Equalize) -> [usize; 5] {
    [
        columns_len(2 * job.antennas * job.streams),
        columns_len(2 * job.antennas),
        columns_len(2 * job.covariance_len()),
        columns_len(2 * job.streams),
        columns_len(job.streams),
    ]
}

pub(super) const fn scratch_len(job: &Equalize) -> usize {
    let lens = part_lens(job);
    lens[0] + lens[1] + lens[2] + lens[3] + lens[4]
}

/// The inputs and outputs of some items, with one item in each lane.
struct Tile<'a> {
    channels: Columns<'a>,
    received: Columns<'a>,
    covariances: Columns<'a>,
    symbols: Columns<'a>,
    noise: &'a mut [f32],
    /// The channels and the samples of the next items, which can be fetched while these are summed.
    ahead: [&'a [Complex32]; 2],
    /// The channels as they are stored, if they are transposed only as they are summed.
    stored: &'a [Complex32],
}

impl Tile<'_> {
    /// Fetches one antenna's share of the next items.
    #[inline(always)]
    fn fetch_ahead<S: Simd>(&self, antenna: usize, streams: usize) {
        for (values, len) in
            [(self.ahead[0], lanes::<S>() * streams), (self.ahead[1], lanes::<S>())]
        {
            if (antenna + 1) * len <= values.len() {
                prefetch(values.as_ptr().wrapping_add(antenna * len), len);
            }
        }
    }
}

/// The inputs from some item on, and the outputs of the items to do.
struct Task<'a> {
    channels: &'a [Complex32],
    received: &'a [Complex32],
    variances: &'a [f32],
    covariances: &'a [Complex32],
    symbols: &'a mut [Complex32],
    noise: &'a mut [f32],
}

pub(super) fn add(job: Equalize, buffers: Buffers, planner: &mut Planner, stage: Stage) -> Stage {
    let Buffers { channels, received, variances, covariances, symbols, noise } = buffers;
    let scratch = planner.scratch_buf("items in lanes", scratch_len(&job) * planner.threads());
    let entries = job.antennas * job.streams;
    let items = (TASK_ENTRIES / entries).next_multiple_of(Isa::LANES_MAX);
    let stage = stage.reads(channels).reads(received).reads(variances).reads(covariances);
    stage.writes(symbols).writes(noise).writes(scratch).cpu(move |scope| {
        let (isa, channels, received) = (scope.isa(), scope.read(channels), scope.read(received));
        let (variances, covariances) = (scope.read(variances), scope.read(covariances));
        let symbols = scope.write(symbols).chunks_mut(items * job.streams);
        let symbols = symbols.chain(std::iter::repeat_with(Default::default));
        let outputs = symbols.zip(scope.write(noise).chunks_mut(items * job.streams));
        let tasks = (0..).step_by(items).zip(outputs).map(|(first, (symbols, noise))| Task {
            channels: &channels[first * entries..],
            received: received.get(first * job.antennas..).unwrap_or_default(),
            variances: if job.noise == Noise::PerItem { &variances[first..] } else { variances },
            covariances: &covariances[first * job.covariance_len()..],
            symbols,
            noise,
        });
        let states = scope.write(scratch).chunks_exact_mut(scratch_len(&job));
        scope.for_each_with(states, tasks, |scratch, task| {
            with_simd!(isa, simd => run(simd, &job, task, scratch));
        });
    })
}

#[inline(always)]
fn run<S: Simd>(simd: S, job: &Equalize, task: Task<'_>, mut scratch: &mut [f32]) {
    let [channels, received, covariances, symbols, Columns(noise)] =
        part_lens(job).map(|len| Columns(scratch.split_off_mut(..len).expect("it was planned")));
    let mut tile =
        Tile { channels, received, covariances, symbols, noise, ahead: [&[]; 2], stored: &[] };
    let Equalize { antennas, streams, .. } = *job;
    for first in (0..task.noise.len() / streams).step_by(lanes::<S>()) {
        let (entries, channels) =
            (antennas * streams, &task.channels[first * antennas * streams..]);
        (tile.stored, tile.ahead[0]) =
            channels.split_at_checked(lanes::<S>() * entries).unwrap_or_default();
        tile.ahead[1] = task.received.get((first + lanes::<S>()) * antennas..).unwrap_or_default();
        let fused = matches!(streams, 1 | 2 | 4)
            && entries.is_multiple_of(4)
            && job.noise != Noise::Covariance;
        if !fused || tile.stored.is_empty() {
            to_lanes(simd, cast_slice(channels), 2 * entries, tile.channels.0);
            tile.stored = &[];
        }
        if job.sinr_only {
            tile.received.0.fill(0.0);
        } else {
            to_lanes(
                simd,
                cast_slice(&task.received[first * antennas..]),
                2 * antennas,
                tile.received.0,
            );
        }
        if job.noise == Noise::Covariance {
            let len = job.covariance_len();
            to_lanes(
                simd,
                cast_slice(&task.covariances[first * len..]),
                2 * len,
                tile.covariances.0,
            );
        }
        let variance = match job.noise {
            Noise::Shared => S::f32s::splat(simd, task.variances[0]),
            Noise::PerItem => load_some(simd, &task.variances[first..]),
            Noise::Covariance if job.detector == Detector::Mmse => {
                let Tile { covariances, channels, received, .. } = &mut tile;
                whiten(simd, Links { antennas, streams }, covariances, channels, received);
                S::f32s::splat(simd, 1.0)
            }
            Noise::Covariance => S::f32s::splat(simd, 0.0),
        };
        match streams {
            1 => detect::<S, 1>(simd, job, variance, &mut tile),
            2 => detect::<S, 2>(simd, job, variance, &mut tile),
            3..=4 => detect::<S, 4>(simd, job, variance, &mut tile),
            5..=8 => detect::<S, 8>(simd, job, variance, &mut tile),
            _ => detect::<S, 16>(simd, job, variance, &mut tile),
        }
        if job.sinr_only {
            for variance in &mut tile.noise[..streams * lanes::<S>()] {
                *variance = variance.recip();
            }
        } else {
            let symbols = cast_slice_mut(&mut task.symbols[first * streams..]);
            from_lanes(simd, tile.symbols.0, 2 * streams, symbols);
        }
        from_lanes(simd, tile.noise, streams, &mut task.noise[first * streams..]);
    }
}

#[inline(never)]
fn detect<S: Simd, const N: usize>(simd: S, job: &Equalize, variance: S::f32s, tile: &mut Tile) {
    vectorize(
        simd,
        #[inline(always)]
        || {
            let (mut gram, mut matched) = (Gram::<S, N>::zero(simd), [Cx::zero(simd); N]);
            // The usual case has a loop of its own, without branches.
            if N <= 4 && !tile.stored.is_empty() {
                sum_stored(simd, job.antennas, tile, &mut gram, &mut matched);
            } else if job.streams == N {
                sum_antennas(
                    simd,
                    Links { antennas: job.antennas, streams: N },
                    tile,
                    &mut gram,
                    &mut matched,
                );
            } else if N > 2 {
                sum_antennas(
                    simd,
                    Links { antennas: job.antennas, streams: job.streams },
                    tile,
                    &mut gram,
                    &mut matched,
                );
            }
            let filter = gram.filter(job.detector, variance);
            let symbols = filter.apply(&matched);
            for (stream, variance) in filter.variance.iter().enumerate() {
                variance.store_slice(&mut tile.noise[stream * lanes::<S>()..][..lanes::<S>()]);
                tile.symbols.set(stream, symbols[stream]);
            }
            if job.noise == Noise::Covariance && job.detector != Detector::Mmse {
                filter.replace_by_weights(
                    simd,
                    Links { antennas: job.antennas, streams: job.streams },
                    &mut tile.channels,
                );
                add_passed_noise(simd, job, tile);
            }
            disown_unsound(simd, job.streams, tile);
        },
    );
}

#[inline(always)]
fn sum_antennas<S: Simd, const N: usize>(
    simd: S,
    Links { antennas, streams }: Links,
    tile: &Tile,
    gram: &mut Gram<S, N>,
    matched: &mut [Cx<S>; N],
) {
    for antenna in 0..antennas {
        tile.fetch_ahead::<S>(antenna, streams);
        let channel = tile.channels.row(simd, antenna, streams);
        gram.add(&channel);
        add_matched(matched, &channel, tile.received.get(simd, antenna));
    }
}

/// Transposes a few antennas at a time in registers, so that shuffles and multiplications overlap.
#[inline(always)]
fn sum_stored<S: Simd, const N: usize>(
    simd: S,
    antennas: usize,
    tile: &Tile,
    gram: &mut Gram<S, N>,
    matched: &mut [Cx<S>; N],
) {
    let (rows, together) = (cast_slice(tile.stored), 4 / N);
    for group in 0..antennas / together {
        let columns = eight_to_lanes(simd, &rows[8 * group..], 2 * antennas * N);
        for antenna in 0..together {
            tile.fetch_ahead::<S>(group * together + antenna, N);
            let mut channel = [Cx::zero(simd); N];
            for (stream, entry) in channel.iter_mut().enumerate() {
                let at = 2 * (antenna * N + stream);
                *entry = Cx::new(columns[at], columns[at + 1]);
            }
            gram.add(&channel);
            add_matched(matched, &channel, tile.received.get(simd, group * together + antenna));
        }
    }
}

/// A symbol that is not finite, from a sample that was not, has no confidence either.
#[inline(always)]
fn disown_unsound<S: Simd>(simd: S, streams: usize, tile: &mut Tile) {
    for (stream, noise) in tile.noise.chunks_exact_mut(lanes::<S>()).take(streams).enumerate() {
        let (symbol, variance) = (tile.symbols.get(simd, stream), S::f32s::from_slice(simd, noise));
        let sound = (symbol.re.abs() + symbol.im.abs() + variance).simd_lt(POWER_MAX);
        tile.symbols.set(stream, symbol.masked(sound));
        sound.select(variance, S::f32s::splat(simd, f32::INFINITY)).store_slice(noise);
    }
}

/// Adds the noise that passes each stream's weights `w`, which have replaced the channels: `w S wᴴ`.
#[inline(never)]
fn add_passed_noise<S: Simd>(simd: S, job: &Equalize, tile: &mut Tile) {
    let Equalize { antennas, streams, .. } = *job;
    vectorize(
        simd,
        #[inline(always)]
        || {
            for (stream, noise) in
                tile.noise.chunks_exact_mut(lanes::<S>()).take(streams).enumerate()
            {
                let mut power = S::f32s::from_slice(simd, noise);
                for a in 0..antennas {
                    let mut below = Cx::zero(simd);
                    for b in 0..a {
                        let weight = tile.channels.get(simd, b * streams + stream);
                        below = tile
                            .covariances
                            .get(simd, a * antennas + b)
                            .mul_conj_add(weight, below);
                    }
                    let weight = tile.channels.get(simd, a * streams + stream);
                    let own = tile.covariances.get(simd, a * (antennas + 1)).re;
                    power += weight.norm_sqr() * own + (weight * below).re * 2.0;
                }
                power.store_slice(noise);
            }
        },
    );
}

/// Multiplies `H` and `y` by the inverse of the covariance's Cholesky factor, which makes the noise
/// white. `factor` comes in as the covariance; one that is not positive definite leaves NaN.
#[inline(always)]
pub(crate) fn whiten<'a, S: Simd>(
    simd: S,
    Links { antennas, streams }: Links,
    factor: &mut Columns,
    channels: &mut Columns<'a>,
    received: &mut Columns<'a>,
) {
    for i in 0..antennas {
        let power = factor.get(simd, i * (antennas + 1)).re;
        for j in 0..=i {
            let mut entry = factor.get(simd, i * antennas + j);
            for k in 0..j {
                let other = factor.get(simd, j * antennas + k);
                entry = (-factor.get(simd, i * antennas + k)).mul_conj_add(other, entry);
            }
            if j < i {
                entry = entry.scale(factor.get(simd, j * (antennas + 1)).re);
            } else {
                // The diagonal is stored inverted.
                let sound = entry.re.simd_gt(power * PIVOT_MIN);
                entry.re = sound.select(entry.re.sqrt().recip(), S::f32s::splat(simd, f32::NAN));
            }
            factor.set(i * antennas + j, entry);
        }
        let scale = factor.get(simd, i * (antennas + 1)).re;
        for (matrix, width) in [(&mut *channels, streams), (&mut *received, 1)] {
            for column in 0..width {
                let mut entry = matrix.get(simd, i * width + column);
                for k in 0..i {
                    let above = matrix.get(simd, k * width + column);
                    entry = (-factor.get(simd, i * antennas + k)).mul_add(above, entry);
                }
                matrix.set(i * width + column, entry.scale(scale));
            }
        }
    }
}

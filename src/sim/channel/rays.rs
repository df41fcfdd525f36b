//! The rays of one draw on a CPU: amplitudes `[antenna][transmitter][path][ray]`, and frequencies
//! `[path][ray]` in turns a sample. kernels/sim/fading.cu is the same.

use std::f32::consts::TAU;

use num_complex::Complex32;

use super::profiles::RAY_OFFSETS;
use crate::device::cpu::Isa;
use crate::pipeline::record;
use crate::sim::random::{Draw, Purpose, uniform};

/// The rays of a path that moves or has a direction. Any other has one.
pub(super) const RAYS: usize = 2 * RAY_OFFSETS.len();
/// The line of sight's share of the largest Doppler shift (TR 38.901 7.7.2).
const DIRECT_DOPPLER: f32 = 0.7;

record! {
    #[derive(Debug)]
    pub(super) struct Shape {
        pub draws: u32,
        pub antennas: u32,
        pub transmitters: u32,
        pub paths: u32,
        pub times: u32,
        /// Samples from one time to the next.
        pub step: u32,
        /// In turns a sample.
        pub doppler: f32,
        pub rx_correlation: f32,
        pub tx_correlation: f32,
        /// The amplitude that crosses to the other polarisation.
        pub leakage: f32,
        pub polarisations: u32,
        pub rays: u32,
    }
}

record! {
    #[derive(Debug, Default)]
    pub(super) struct Path {
        pub amplitude: f32,
        /// 1 for a line of sight, which has only its first ray.
        pub is_direct: u32,
        /// In turns: the azimuths at the receiver and the transmitter, then the zeniths.
        pub angles: [f32; 4],
        pub spreads: [f32; 4],
    }
}

pub(super) struct Rays<'a> {
    pub isa: Isa,
    pub draw: Draw,
    pub shape: &'a Shape,
    pub paths: &'a [Path],
    pub amplitudes: &'a mut [Complex32],
    pub frequencies: &'a mut [f32],
}

pub(super) fn offsets() -> [f32; RAYS] {
    std::array::from_fn(|ray| RAY_OFFSETS[ray / 2] * if ray % 2 == 0 { 1.0 } else { -1.0 })
}

fn phasor(turns: f32) -> Complex32 {
    Complex32::cis(TAU * turns.fract())
}

pub(super) fn orthogonal(Rays { shape, amplitudes, frequencies, .. }: Rays<'_>) {
    let size = shape.antennas.max(shape.transmitters);
    for (link, amplitude) in (0..).zip(amplitudes) {
        let turns = link / shape.transmitters * (link % shape.transmitters);
        *amplitude = phasor((turns % size) as f32 / size as f32);
    }
    frequencies.fill(0.0);
}

/// Gaussian amplitudes make the gain exactly Gaussian at every instant. One angle from each of
/// `rays` equal sectors makes its autocorrelation exactly J₀.
pub(super) fn scattered(Rays { isa, draw, shape, paths, amplitudes, frequencies }: Rays<'_>) {
    let (rays, stride) = (shape.rays as usize, frequencies.len());
    draw.gaussians(isa, Purpose::Fading, 0, amplitudes);
    let row_len = shape.transmitters as usize * stride;
    for row in amplitudes.chunks_exact_mut(row_len) {
        correlate(row, stride, shape.tx_correlation);
    }
    correlate(amplitudes, row_len, shape.rx_correlation);
    for (place, frequency) in frequencies.iter_mut().enumerate() {
        let (path, ray) = (&paths[place / rays], place % rays);
        let share = || uniform(draw.words(Purpose::Angles, place as u64)[0]);
        let links = amplitudes[place..].iter_mut().step_by(stride);
        if path.is_direct == 1 {
            let direct = phasor(share()) * if ray == 0 { path.amplitude } else { 0.0 };
            links.for_each(|amplitude| *amplitude = direct);
            *frequency = shape.doppler * DIRECT_DOPPLER;
            continue;
        }
        let scale = path.amplitude / (rays as f32).sqrt();
        links.for_each(|amplitude| *amplitude *= scale);
        let cosine = || phasor(0.5 * (ray as f32 + share()) / rays as f32).re;
        *frequency = if shape.doppler > 0.0 { shape.doppler * cosine() } else { 0.0 };
    }
}

/// A first-order recursion gives values `n` strides apart the correlation's `n`th power.
fn correlate(values: &mut [Complex32], stride: usize, correlation: f32) {
    if correlation > 0.0 {
        let fresh = (1.0 - correlation * correlation).sqrt();
        for at in stride..values.len() {
            values[at] = values[at - stride] * correlation + values[at] * fresh;
        }
    }
}

/// TR 38.901 7.7.1, for isotropic elements half a wavelength apart along y. The transmitter travels
/// in a random horizontal direction.
pub(super) fn clustered(Rays { draw, shape, paths, amplitudes, frequencies, .. }: Rays<'_>) {
    let (heading, offsets) = (phasor(uniform(draw.words(Purpose::Travel, 0)[0])), offsets());
    for (first, path) in (0..).step_by(RAYS).zip(paths) {
        let keys: [_; RAYS] =
            std::array::from_fn(|ray| draw.words(Purpose::Coupling, (first + ray) as u64));
        for (ray, place) in (first..first + RAYS).enumerate() {
            // The ranks of random keys couple the four angles at random.
            let rank = |k: usize| keys.iter().filter(|other| other[k] < keys[ray][k]).count();
            let ranks = [ray, rank(1), rank(2), rank(3)];
            let [rx_azimuth, tx_azimuth, rx_zenith, tx_zenith] =
                [0, 1, 2, 3].map(|k| phasor(path.angles[k] + path.spreads[k] * offsets[ranks[k]]));
            frequencies[place] = shape.doppler * tx_zenith.im * (tx_azimuth * heading.conj()).re;

            let [vertical, mut horizontal, to_horizontal, to_vertical] =
                draw.words(Purpose::Angles, place as u64).map(|word| phasor(uniform(word)));
            let (mut leakage, mut scale) = (shape.leakage, path.amplitude / (RAYS as f32).sqrt());
            if path.is_direct == 1 {
                (horizontal, leakage) = (-vertical, 0.0);
                scale = if ray == 0 { path.amplitude } else { 0.0 };
            }
            let arriving =
                [(vertical, to_horizontal * leakage), (to_vertical * leakage, horizontal)];
            let links = amplitudes[place..].iter_mut().step_by(frequencies.len());
            for (link, amplitude) in (0..).zip(links) {
                let (a, t) = (link / shape.transmitters, link % shape.transmitters);
                let (upright, level) = arriving[t as usize % 2];
                let slanted = if a % 2 == 0 { upright + level } else { upright - level };
                let field = match shape.polarisations {
                    1 => vertical,
                    _ => slanted / (1.0 + leakage * leakage).sqrt(),
                };
                let half_waves = (a / shape.polarisations) as f32 * rx_azimuth.im * rx_zenith.im
                    + (t / shape.polarisations) as f32 * tx_azimuth.im * tx_zenith.im;
                *amplitude = field * phasor(0.5 * half_waves) * scale;
            }
        }
    }
}

/// One draw's gains, `[antenna][transmitter][path][time]`, from sample `start` on.
pub(super) fn sum(
    shape: &Shape,
    start: u64,
    (amplitudes, frequencies): (&[Complex32], &[f32]),
    gains: &mut [Complex32],
) {
    let (rays, paths, times) = (shape.rays as usize, shape.paths as usize, shape.times as usize);
    if shape.doppler == 0.0 {
        for (row, own) in gains.chunks_exact_mut(times).zip(amplitudes.chunks_exact(rays)) {
            row.fill(own.iter().sum());
        }
        return;
    }
    let (amplitudes, frequencies) = (amplitudes.as_chunks::<RAYS>().0, frequencies.as_chunks().0);
    for (path, frequencies) in frequencies.iter().enumerate() {
        for time in 0..times {
            let sample = (start + time as u64 * u64::from(shape.step)) as f64;
            let turn = |frequency: f32| phasor((sample * f64::from(frequency)).fract() as f32);
            let phasors: [_; RAYS] = <[f32; RAYS]>::map(*frequencies, turn);
            for row in (path..amplitudes.len()).step_by(paths) {
                gains[row * times + time] =
                    amplitudes[row].iter().zip(&phasors).map(|(a, b)| a * b).sum();
            }
        }
    }
}

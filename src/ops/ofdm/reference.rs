//! OFDM as sums of subcarriers, in f64, for one symbol.

use std::f64::consts::TAU;

use num_complex::Complex64;

/// A subcarrier of unit energy, from `start` samples after the prefix on.
fn subcarrier(len: usize, bin: i32, start: f64) -> impl Iterator<Item = Complex64> {
    let step = Complex64::cis(TAU * f64::from(bin) / len as f64);
    let first = Complex64::from_polar((len as f64).sqrt().recip(), step.arg() * start);
    std::iter::successors(Some(first), move |value| Some(value * step))
}

pub(super) fn modulate(
    len: usize,
    prefix: usize,
    bins: &[i32],
    row: &[Complex64],
) -> Vec<Complex64> {
    let mut samples = vec![Complex64::ZERO; prefix + len];
    for (&bin, value) in bins.iter().zip(row) {
        for (sample, wave) in samples.iter_mut().zip(subcarrier(len, bin, -(prefix as f64))) {
            *sample += value * wave;
        }
    }
    samples
}

pub(super) fn demodulate(bins: &[i32], body: &[Complex64]) -> Vec<Complex64> {
    let waves = |bin| body.iter().zip(subcarrier(body.len(), bin, 0.0));
    bins.iter().map(|&bin| waves(bin).map(|(sample, wave)| sample * wave.conj()).sum()).collect()
}

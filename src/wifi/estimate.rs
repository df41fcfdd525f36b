//! The channel and the noise, from symbols whose content is known.

use num_complex::Complex32;

use super::subcarriers::{ANTENNAS_MAX, BINS, LEGACY_EDGE, Spectrum};

/// One symbol on each antenna.
pub(super) type Spectra = [Spectrum; ANTENNAS_MAX];
pub(super) const SILENCE: Spectra = [[Complex32::ZERO; BINS]; ANTENNAS_MAX];

const USED: f32 = 2.0 * LEGACY_EDGE as f32;
/// Noise is never taken for less than this share of the signal.
const NOISE_FLOOR: f32 = 1e-6;

/// What the legacy training says.
pub(super) struct Estimate {
    pub channel: Spectra,
    /// On a subcarrier of each antenna.
    pub noise: [f32; ANTENNAS_MAX],
    /// 1, or less on a subcarrier that an interferer sits on.
    pub trust: [f32; BINS],
    /// Over the whole bandwidth, as a ratio.
    pub snr: f32,
}

impl Estimate {
    pub(super) const NONE: Self =
        Self { channel: SILENCE, noise: [1.0; _], trust: [1.0; _], snr: 0.0 };

    /// From two or more received symbols, each divided by what was sent.
    pub(super) fn fit(&mut self, antennas: usize, views: &[Spectra]) {
        let count = views.len() as f32;
        // Noise alone passes this multiple of its mean on one subcarrier in a thousand.
        let outlier = if views.len() == 2 { 7.0 } else { 4.6 };
        let mut spreads = [[0.0; BINS]; ANTENNAS_MAX];
        let mut powers = [0.0; ANTENNAS_MAX];
        for (antenna, spread) in spreads[..antennas].iter_mut().enumerate() {
            let mean = &mut self.channel[antenna];
            mean.fill(Complex32::ZERO);
            for view in views {
                mean.iter_mut()
                    .zip(&view[antenna])
                    .for_each(|(mean, x)| *mean += x * count.recip());
            }
            for view in views {
                for ((spread, x), mean) in spread.iter_mut().zip(&view[antenna]).zip(&*mean) {
                    *spread += (x - mean).norm_sqr() * (count - 1.0).recip();
                }
            }
            powers[antenna] = total(&mean.map(|mean| mean.norm_sqr())) / USED;
            let mut noise = total(spread) / USED;
            for _ in 0..3 {
                noise = total(&spread.map(|spread| spread.min(outlier * noise))) / USED;
            }
            self.noise[antenna] = noise;
        }
        // A noisy antenna must not raise the floor of the others, so only clear signal counts.
        let clear = |(power, noise): (&f32, f32)| (power - 2.0 * noise / count).max(0.0);
        let signal: f32 = powers[..antennas].iter().zip(self.noise).map(clear).sum();
        let mut excess = [0.0; BINS];
        for (noise, spread) in self.noise[..antennas].iter_mut().zip(&spreads) {
            *noise = noise.max(NOISE_FLOOR * signal).max(f32::MIN_POSITIVE);
            let scale = (*noise * antennas as f32).recip();
            excess.iter_mut().zip(spread).for_each(|(excess, spread)| *excess += spread * scale);
        }
        self.trust = excess.map(|excess| if excess > outlier { excess.recip() } else { 1.0 });
        let ratios = powers[..antennas].iter().zip(self.noise).map(|(power, noise)| power / noise);
        let ratio = ratios.sum::<f32>() / antennas as f32;
        self.snr = (ratio - count.recip()).max(0.01) * USED / BINS as f32;
    }

    /// Combines the antennas, each subcarrier weighted by how well it was received.
    pub(super) fn combine(&self, received: &[Spectrum]) -> Spectrum {
        let mut sum = [Complex32::ZERO; BINS];
        for (antenna, received) in received.iter().enumerate() {
            let (channel, precision) = (&self.channel[antenna], self.noise[antenna].recip());
            for bin in 0..BINS {
                sum[bin] += received[bin] * channel[bin].conj() * (precision * self.trust[bin]);
            }
        }
        sum
    }
}

/// A sum in an order that vectorises.
pub(super) fn total(values: &[f32; BINS]) -> f32 {
    let mut sums = [0.0; 8];
    for chunk in values.as_chunks::<8>().0 {
        sums.iter_mut().zip(chunk).for_each(|(sum, value)| *sum += value);
    }
    sums.iter().sum()
}

//! What happens to samples between the transmitters and the antennas.

use std::f64::consts::TAU;
use std::str::FromStr;

use num_complex::{Complex32, Complex64};

use crate::error::{Error, Result, invalid};

/// The echoes of [`Channel::Multipath`], one sample apart and each 4 dB below the last.
const TAPS: usize = 5;

/// A channel that does not change during a recording.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Channel {
    /// Unit gains, with phases that keep the transmitters orthogonal.
    #[default]
    Awgn,
    /// One random gain for each link.
    Rayleigh,
    /// Several.
    Multipath,
}

impl FromStr for Channel {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_ascii_lowercase().as_str() {
            "awgn" => Ok(Self::Awgn),
            "rayleigh" => Ok(Self::Rayleigh),
            "multipath" => Ok(Self::Multipath),
            _ => Err(invalid!("`{text}` is no channel: use awgn, rayleigh or multipath")),
        }
    }
}

/// A circular Gaussian draw of unit variance.
pub(crate) fn gaussian(rng: &mut fastrand::Rng) -> Complex32 {
    let radius = (-(1.0 - rng.f64()).ln()).sqrt();
    Complex32::from_polar(radius as f32, std::f32::consts::TAU * rng.f32())
}

/// Links of unit mean gain, then a frequency offset, then noise. Calls join up seamlessly.
pub(crate) struct Air {
    /// `[antenna][transmitter][delay]`.
    taps: Vec<Vec<Vec<Complex32>>>,
    /// Each transmitter's latest samples, newest first.
    history: Vec<[Complex32; TAPS]>,
    noise_amplitude: f32,
    turns_per_sample: f64,
    turns: f64,
    rng: fastrand::Rng,
}

impl Air {
    pub(crate) fn new(channel: Channel, transmitters: usize, antennas: usize, seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let powers = (0..TAPS as i32).map(|delay| 0.4_f32.powi(delay));
        let total: f32 = powers.clone().sum();
        let mut link = |antenna: usize, transmitter: usize| match channel {
            Channel::Awgn => {
                let turns = (antenna * transmitter) as f32 / antennas.max(transmitters) as f32;
                vec![Complex32::cis(std::f32::consts::TAU * turns)]
            }
            Channel::Rayleigh => vec![gaussian(&mut rng)],
            Channel::Multipath => {
                powers.clone().map(|power| gaussian(&mut rng) * (power / total).sqrt()).collect()
            }
        };
        let taps = (0..antennas)
            .map(|antenna| {
                (0..transmitters).map(|transmitter| link(antenna, transmitter)).collect()
            })
            .collect();
        let history = vec![[Complex32::ZERO; TAPS]; transmitters];
        Self { taps, history, noise_amplitude: 0.0, turns_per_sample: 0.0, turns: 0.0, rng }
    }

    /// Sets the noise of each antenna, against a signal of unit power.
    pub(crate) fn with_snr_db(self, snr_db: f32) -> Self {
        Self { noise_amplitude: 10_f32.powf(-snr_db / 20.0), ..self }
    }

    pub(crate) fn with_frequency_offset(self, turns_per_sample: f64) -> Self {
        Self { turns_per_sample, ..self }
    }

    /// From `[transmitter][sample]` to `[sample][antenna]`.
    pub(crate) fn carry(&mut self, sent: &[Complex32]) -> Vec<Complex32> {
        let samples = sent.len() / self.history.len();
        let mut received = Vec::with_capacity(samples * self.taps.len());
        for sample in 0..samples {
            for (history, row) in self.history.iter_mut().zip(sent.chunks_exact(samples)) {
                history.rotate_right(1);
                history[0] = row[sample];
            }
            let turn = Complex64::cis(TAU * self.turns);
            let turn = Complex32::new(turn.re as f32, turn.im as f32);
            self.turns = (self.turns + self.turns_per_sample).fract();
            for links in &self.taps {
                let pairs =
                    links.iter().zip(&self.history).flat_map(|(taps, past)| taps.iter().zip(past));
                let signal: Complex32 = pairs.map(|(tap, value)| tap * value).sum();
                received.push(signal * turn + gaussian(&mut self.rng) * self.noise_amplitude);
            }
        }
        received
    }
}

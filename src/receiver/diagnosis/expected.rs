//! What a config says that the input should look like.

use std::f64::consts::TAU;

use num_complex::Complex32;

use super::UsualCauses;
use crate::config::{Config, Waveform};
use crate::error::Result;
use crate::sample::Input;
use crate::{nr, wifi};

/// Matching a longer training symbol at every delay would hold up the stream.
const TRAINING_MAX: usize = 320;
/// The longest Wi-Fi frame that the standard allows lasts 10 ms.
const WIFI_FRAME_MAX: f64 = 200_000.0;

/// All lengths are in samples of the input, before any resampling.
pub(super) struct Expected {
    pub input: Input,
    pub usual: UsualCauses,
    /// An OFDM symbol without its prefix; 0 if the input is no waveform.
    pub symbol_len: f64,
    /// One period of a training symbol that is sent twice or more; empty if there is none.
    pub training: Vec<Complex32>,
    /// How long after a signal begins its first result may come.
    pub result_delay: u64,
}

impl Expected {
    /// `None` for a classifier, whose every input is a good one.
    pub(super) fn of(config: &Config) -> Result<Option<Self>> {
        let input = config.setup()?.input;
        let working_hz = config.wifi.as_ref().map(wifi::Config::sample_rate);
        let working_hz = working_hz.or(config.input.resample_hz).or(input.sample_rate);
        let input_hz = input.sample_rate.or(working_hz);
        let stretch = input_hz.zip(working_hz).map_or(1.0, |(input, working)| input / working);
        let offset = config.input.offset_hz.zip(input_hz).map_or(0.0, |(hz, rate)| hz / rate);
        let period = |bins: &[Complex32]| period(bins, stretch, offset);
        let (usual, fft_size, training, result_delay) = match config.waveform()? {
            Waveform::Wifi(_) => {
                let bins = wifi::legacy_training();
                (UsualCauses::Wifi, bins.len(), period(&bins), WIFI_FRAME_MAX)
            }
            Waveform::Ofdm(ofdm) => {
                ofdm.validate()?;
                let repeats = ofdm.training.repeats > 1;
                let training = if repeats { period(&ofdm.training.values) } else { Vec::new() };
                let delay = 65_536.0 + 8.0 * ofdm.burst_samples() as f64;
                (UsualCauses::Ofdm, ofdm.fft_size, training, delay)
            }
            Waveform::Nr(nr) => {
                let is_grid = nr.domain == nr::Domain::Frequency;
                let fft_size = if is_grid { 0 } else { nr.fft_size_at(working_hz)? };
                let has_carrier_hz = is_grid || nr.carrier_hz.is_some();
                (UsualCauses::Nr { has_carrier_hz }, fft_size, Vec::new(), 0.0)
            }
            #[cfg(feature = "nn")]
            Waveform::Classifier(_) => return Ok(None),
        };
        let (symbol_len, result_delay) = (fft_size as f64 * stretch, result_delay * stretch);
        Ok(Some(Self { input, usual, symbol_len, training, result_delay: result_delay as u64 }))
    }

    /// Whether grants say when a signal is due, so that each miss is a failed result.
    pub(super) fn is_scheduled(&self) -> bool {
        matches!(self.usual, UsualCauses::Nr { .. })
    }

    /// The samples that are examined at a time.
    pub(super) fn excerpt_len(&self) -> usize {
        ((64.0 * self.symbol_len) as usize).clamp(4096, 16_384)
    }
}

/// The symbol with these bins, `stretch` times as long and `offset` turns a sample off centre.
fn period(bins: &[Complex32], stretch: f64, offset: f64) -> Vec<Complex32> {
    let len = bins.len() as f64 * stretch;
    let sample = |at: usize| {
        let tone = |(bin, value): (usize, &Complex32)| {
            let cycles = bin as f64 - if 2 * bin < bins.len() { 0.0 } else { bins.len() as f64 };
            value * Complex32::cis((TAU * ((cycles / len + offset) * at as f64).fract()) as f32)
        };
        bins.iter().enumerate().map(tone).sum()
    };
    let samples = len.round() as usize;
    (0..if samples <= TRAINING_MAX { samples } else { 0 }).map(sample).collect()
}

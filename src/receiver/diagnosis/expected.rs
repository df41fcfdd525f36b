//! What a config says that the input should look like.

use std::f64::consts::TAU;

use num_complex::Complex32;

use crate::config::Config;
use crate::error::Result;
use crate::sample::Input;
use crate::waveform::Checklist;

/// Matching a longer training symbol at every delay would hold up the stream.
const TRAINING_MAX: usize = 320;

/// All lengths are in samples of the input, before any resampling.
pub(super) struct Expected {
    pub input: Input,
    pub checklist: Checklist,
    /// Whether grants say when a signal is due, so that each miss is a failed result.
    pub is_scheduled: bool,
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
        let (input, waveform) = (config.setup()?.input, config.waveform()?);
        let working_hz = waveform.band()?.map(|band| band.sample_rate);
        let working_hz = working_hz.or(config.input.resample_hz).or(input.sample_rate);
        let input_hz = input.sample_rate.or(working_hz);
        let stretch = input_hz.zip(working_hz).map_or(1.0, |(input, working)| input / working);
        let offset = config.input.offset_hz.zip(input_hz).map_or(0.0, |(hz, rate)| hz / rate);
        Ok(waveform.signal(working_hz)?.map(|signal| Self {
            input,
            checklist: signal.checklist,
            is_scheduled: signal.is_scheduled,
            symbol_len: signal.fft_size as f64 * stretch,
            training: period(&signal.training, stretch, offset),
            result_delay: (signal.result_delay * stretch) as u64,
        }))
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

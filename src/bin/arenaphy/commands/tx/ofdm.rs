//! Bursts with random payloads, between silences of random length.

use arenaphy::ofdm::{self, Transmitter};
use num_complex::Complex32;

use super::{Recorder, Signal, Transmission, Written};
use crate::error::Result;

/// The waveform itself has none.
const DEFAULT_SAMPLE_RATE: f64 = 20e6;

pub(super) fn send(waveform: &ofdm::Config, job: &Transmission<'_>) -> Result<Written> {
    let Transmission { config, arguments, .. } = *job;
    let transmitter = Transmitter::new(waveform)?;
    let signal = Signal {
        transmitters: waveform.streams,
        sample_rate: config.input.sample_rate.unwrap_or(DEFAULT_SAMPLE_RATE),
        occupancy: transmitter.occupancy(),
        samples_at_once: waveform.burst_samples().max(4 * waveform.fft_size),
        // The burst, its symbols and its payload.
        working_values: 3 * waveform.burst_samples(),
    };
    let mut recorder = Recorder::create(job, &signal)?;
    let mut rng = fastrand::Rng::with_seed(arguments.seed);
    let silence = |rng: &mut fastrand::Rng| {
        vec![
            Complex32::ZERO;
            rng.usize(waveform.fft_size..4 * waveform.fft_size) * waveform.streams
        ]
    };
    for _ in 0..arguments.units {
        let payload = transmitter.random_payload(&mut rng);
        recorder.send(&silence(&mut rng))?;
        recorder.send(&transmitter.burst(&payload))?;
        recorder.note_payload(&payload)?;
    }
    recorder.send(&silence(&mut rng))?;
    recorder.finish()
}

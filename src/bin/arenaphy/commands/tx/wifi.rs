//! Data frames with random bodies, at one rate or at each in turn.

use arenaphy::memory::{ByteSize, Known, Purpose};
use arenaphy::ops::resample::{BoundResample, Resample};
use arenaphy::wifi::{self, Mode, Traffic};
use clap::Args;
use num_complex::Complex32;

use super::{Recorder, Signal, Transmission, Written};
use crate::commands::shared::count;
use crate::error::{Result, ensure};

const DEFAULT_BYTES: usize = 500;
/// A short interframe space.
const DEFAULT_GAP: usize = 320;
const BLOCK: usize = 4096;
/// More than the resampler holds back.
const TAIL: usize = 64;

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "Wi-Fi")]
pub(super) struct Options {
    /// A legacy rate [default: every rate and MCS in turn, as the antennas allow]
    #[arg(long, value_name = "MBPS", conflicts_with = "mcs")]
    rate: Option<f32>,
    /// An HT MCS, 0 to 15
    #[arg(long, value_name = "N")]
    mcs: Option<u8>,
    /// Use the short guard interval in HT frames
    #[arg(long, conflicts_with = "rate")]
    short_gi: bool,
    /// The length of each MPDU, with its FCS [default: 500]
    #[arg(long, value_name = "N")]
    bytes: Option<usize>,
    /// Send each HT frame as an A-MPDU of N
    #[arg(long, value_name = "N", value_parser = count(64), conflicts_with = "rate")]
    ampdu: Option<usize>,
    /// Samples of silence before each frame and after the last [default: 320]
    #[arg(long, value_name = "N", value_parser = count(u32::MAX as usize))]
    gap: Option<usize>,
}

impl Options {
    fn traffic(&self, waveform: &wifi::Config, antennas: Option<usize>) -> Result<Vec<Traffic>> {
        let modes = match Mode::chosen(self.rate, self.mcs, waveform.sample_rate())? {
            Some(mode) => vec![mode],
            None => Mode::all().filter(|mode| mode.streams() <= antennas.unwrap_or(1)).collect(),
        };
        let kind = |mode: Mode| {
            let mut traffic = Traffic::new(mode, self.bytes.unwrap_or(DEFAULT_BYTES));
            if mode.mcs().is_some() {
                (traffic.short_gi, traffic.aggregate) = (self.short_gi, self.ampdu);
            }
            traffic.check().map(|()| traffic)
        };
        modes.into_iter().map(kind).collect()
    }
}

pub(super) fn send(waveform: &wifi::Config, mut job: Transmission<'_>) -> Result<Written> {
    let Transmission { config, arguments, .. } = job;
    waveform.validate()?;
    let antennas = config.input.antennas;
    let traffic = arguments.wifi.traffic(waveform, antennas)?;
    let transmitters = traffic.iter().map(|kind| kind.mode.streams()).max().unwrap_or(1);
    ensure!(
        antennas.is_none_or(|antennas| (transmitters..=4).contains(&antennas)),
        "these frames need {transmitters} to 4 antennas"
    );
    let sample_rate = config.input.sample_rate.unwrap_or(waveform.sample_rate());
    let share = (waveform.sample_rate() / sample_rate) as f32;
    let frame_samples = |kind: &Traffic| kind.send(&mut fastrand::Rng::new()).streams[0].len();
    let samples_at_once = (BLOCK as f32 / share) as usize + TAIL;
    let signal = Signal {
        transmitters,
        sample_rate,
        occupancy: traffic[0].occupancy() * share,
        samples_at_once,
        // A frame and its coded bits, and a block on either side of the resampler.
        working_values: 3 * traffic.iter().map(frame_samples).fold(BLOCK, usize::max)
            + samples_at_once,
    };
    let resampler = Resample::new(waveform.sample_rate(), sample_rate, transmitters, BLOCK);
    let size = ByteSize(resampler.plan(&job.target)?.sheet().unshared_bytes());
    job.target = job.target.with_item_for(Purpose::BoundLater, "resampler", size, Known::Bounded);
    let mut radio = Radio {
        recorder: Recorder::create(&job, &signal)?,
        resampler: resampler.bind(&job.device)?,
        transmitters,
    };
    let mut rng = fastrand::Rng::with_seed(arguments.seed);
    let gap = arguments.wifi.gap.unwrap_or(DEFAULT_GAP);
    for kind in traffic.iter().cycle().take(arguments.units) {
        let frame = kind.send(&mut rng);
        radio.send(&[], gap)?;
        radio.send(&frame.streams, frame.streams[0].len())?;
        frame.mpdus.iter().try_for_each(|mpdu| radio.recorder.note_payload(mpdu))?;
    }
    radio.send(&[], gap + TAIL)?;
    radio.recorder.finish()
}

/// Brings the waveform to the recording's rate.
struct Radio {
    resampler: BoundResample,
    recorder: Recorder,
    transmitters: usize,
}

impl Radio {
    /// Each stream at unit power; transmitters without one are silent.
    fn send(&mut self, streams: &[Vec<Complex32>], samples: usize) -> Result<()> {
        let (transmitters, gain) = (self.transmitters, (streams.len() as f32).sqrt());
        for first in (0..samples).step_by(BLOCK) {
            let value = |at: usize, stream: usize| {
                streams.get(stream).map_or(Complex32::ZERO, |all| all[at] * gain)
            };
            let block: Vec<_> = (first..samples.min(first + BLOCK))
                .flat_map(|at| (0..transmitters).map(move |stream| value(at, stream)))
                .collect();
            let block = self.resampler.run(&block)?;
            let rows =
                (0..transmitters).flat_map(|row| block.iter().skip(row).step_by(transmitters));
            if !block.is_empty() {
                self.recorder.send(&rows.copied().collect::<Vec<_>>())?;
            }
        }
        Ok(())
    }
}

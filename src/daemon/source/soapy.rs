//! A radio behind SoapySDR.

use std::time::{Duration, Instant};

use super::soapy_api::{Api, Delivery, Radio};
use super::{Ending, STAGING_BYTES, Source, streaming};
use crate::config::serve;
use crate::daemon::ring::Feed;
use crate::error::{Error, Result, ensure};
use crate::memory::{ByteSize, Known, Sheet};
use crate::resident;
use crate::sample::{Input, SampleFormat, interleave};

const DRIVER_MEMORY: ByteSize = ByteSize::mib(32);
/// A radio that is silent for this long is opened again.
const SILENCE_MAX: Duration = Duration::from_secs(2);

pub(super) fn plan(settings: &serve::Soapy, input: Input, sheet: &mut Sheet) -> Result<usize> {
    ensure!(input.sample_rate.is_some(), "a radio needs `sample_rate` under [input]");
    ensure!(
        settings.frequency_hz.is_finite(),
        "`frequency_hz` is {}: give it in hertz",
        settings.frequency_hz
    );
    let channels = settings.channels.as_ref().map_or(input.antennas, Vec::len);
    ensure!(
        channels == input.antennas,
        "`channels` has {channels} entries for {} antennas",
        input.antennas
    );
    let driver = settings.driver_memory.unwrap_or(DRIVER_MEMORY);
    sheet.add("source: SoapySDR and its driver", driver.bytes(), Known::Estimated);
    Ok(2 * STAGING_BYTES)
}

pub(super) struct Soapy {
    api: Api,
    settings: serve::Soapy,
    input: Input,
    /// Words, because drivers write aligned samples.
    planes: Vec<u64>,
    staging: Vec<u8>,
}

impl Soapy {
    pub fn load(settings: &serve::Soapy, input: Input) -> Result<Self> {
        let plane_words = STAGING_BYTES / input.antennas / size_of::<u64>();
        Ok(Self {
            api: Api::load()?,
            settings: settings.clone(),
            input,
            planes: resident::zeros(plane_words * input.antennas),
            staging: resident::zeros(STAGING_BYTES),
        })
    }

    /// Delivers until told to stop, or returns the failing read's status.
    fn deliver(&mut self, radio: &mut Radio, rate: f64, feed: &mut Feed) -> Result<(), i32> {
        let (antennas, sample_bytes) = (self.input.antennas, self.input.format.bytes());
        let stride = self.input.stride() as u64;
        let planes: &mut [u8] = bytemuck::cast_slice_mut(&mut self.planes);
        // The time and the index of the last stamped sample. Measuring from there, and not from
        // the first, keeps a rounded rate from adding up to a gap.
        let mut stamped: Option<(i64, u64)> = None;
        let (mut heard, mut overflowed) = (Instant::now(), false);
        while !feed.stop.get() {
            let (count, time_ns) = match radio.read(planes, sample_bytes) {
                Delivery::Samples { count, time_ns } => (count, time_ns),
                Delivery::Failed(status) => return Err(status),
                _ if heard.elapsed() > SILENCE_MAX => return Err(-1),
                Delivery::Timeout => continue,
                Delivery::Overflow => {
                    feed.stats.radio_overflows.add(1);
                    overflowed = true;
                    continue;
                }
            };
            let mut index = feed.position() / stride;
            if let (Some(now), Some((then, first))) = (time_ns, stamped) {
                let elapsed = (now.saturating_sub(then) as f64 * 1e-9 * rate).round();
                // A clock that was set back or far ahead starts a new stream.
                let stated =
                    if (0.0..1e12).contains(&elapsed) { first + elapsed as u64 } else { 0 };
                index = if stated.abs_diff(index) > 1 { stated } else { index };
            } else if overflowed && index > 0 {
                // Only the wall clock can say how much is missing.
                index += (heard.elapsed().as_secs_f64() * rate) as u64 + 1;
            }
            stamped = time_ns.map(|now| (now, index)).or(stamped);
            (heard, overflowed) = (Instant::now(), false);
            for (antenna, plane) in planes.chunks(planes.len() / antennas).enumerate() {
                interleave(
                    &plane[..count * sample_bytes],
                    sample_bytes,
                    antenna,
                    antennas,
                    &mut self.staging,
                );
            }
            feed.seek(index * stride);
            feed.write(&self.staging[..count * stride as usize]);
        }
        Ok(())
    }
}

impl Source for Soapy {
    fn run(&mut self, feed: &mut Feed) -> Result<Ending> {
        let format = match self.input.format {
            SampleFormat::Cf32 => c"CF32",
            SampleFormat::Ci16 => c"CS16",
            SampleFormat::Ci8 => c"CS8",
            SampleFormat::Cu8 => c"CU8",
        };
        let channels = self.settings.channels.clone().unwrap_or((0..self.input.antennas).collect());
        let rate = self.input.sample_rate.expect("checked in the plan");
        let mut radio = Radio::open(self.api, &self.settings, &channels, format, rate)?;
        match streaming(feed, |feed| self.deliver(&mut radio, rate, feed)) {
            Ok(()) => Ok(Ending::Finished),
            Err(-1) => Err(Error::Device("the radio has stopped sending".into())),
            Err(status) => {
                Err(Error::Device(format!("reading the radio failed with SoapySDR error {status}")))
            }
        }
    }
}

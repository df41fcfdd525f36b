//! What the receiver reports for each burst.

use std::fmt;

use num_complex::Complex32;
use serde::Serialize;

use crate::error::Result;
use crate::waveform::Report;

/// One burst of all streams. `symbols`, `llrs` and `channel` are empty unless the config's
/// `[output]` table asks for them.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Burst<'a> {
    /// The first sample of stream 0's training prefix.
    pub sample: u64,
    /// The carrier's offset, as a mean over the streams, if the sample rate is known.
    pub cfo_hz: Option<f32>,
    /// The same in subcarrier spacings.
    pub cfo_subcarriers: f32,
    /// The power of one stream at one antenna over the noise, in the occupied bins.
    pub snr_db: f32,
    /// For each stream, the mean squared distance from its symbols to their decisions.
    pub evm_db: &'a [f32],
    /// The number of bits in `payload`.
    pub bits: usize,
    /// Hard bits as `[stream][symbol][data bin][bit]`, packed most significant first.
    #[serde(serialize_with = "crate::text::hex::serialize")]
    pub payload: &'a [u8],
    /// Unbiased symbols as `[stream][symbol][data bin]`, for a constellation of unit mean power.
    #[serde(skip)]
    pub symbols: &'a [Complex32],
    /// One for each bit of `payload`. Positive means 0.
    #[serde(skip)]
    pub llrs: &'a [f32],
    /// The channel as `[antenna][stream][data bin]`.
    #[serde(skip)]
    pub channel: &'a [Complex32],
}

impl<'a> Report<'a> for Burst<'a> {
    fn position(&self) -> u64 {
        self.sample
    }

    fn sample_mut(&mut self) -> Option<&mut u64> {
        Some(&mut self.sample)
    }

    fn payload(&self) -> &'a [u8] {
        self.payload
    }

    fn snr_db(&self) -> Option<f32> {
        Some(self.snr_db)
    }

    fn cfo_hz(&self) -> Option<f32> {
        self.cfo_hz
    }

    fn symbols(&self) -> &'a [Complex32] {
        self.symbols
    }

    fn visit_llrs(&self, visit: &mut dyn FnMut(&[f32]) -> Result<()>) -> Result<()> {
        visit(self.llrs)
    }

    fn channel(&self) -> &'a [Complex32] {
        self.channel
    }
}

impl fmt::Display for Burst<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "burst at {:>9}  {} bits  SNR {:5.1} dB  ", self.sample, self.bits, self.snr_db)?;
        match self.cfo_hz {
            Some(hertz) => write!(f, "CFO {hertz:+7.0} Hz  EVM")?,
            None => write!(f, "CFO {:+.4} subcarriers  EVM", self.cfo_subcarriers)?,
        }
        self.evm_db.iter().try_for_each(|evm| write!(f, " {evm:5.1}"))?;
        f.write_str(" dB")
    }
}

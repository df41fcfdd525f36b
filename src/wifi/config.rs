//! The `[wifi]` table.

use serde::{Deserialize, Serialize};

use crate::error::{Result, ensure};

pub(super) const FRAMES_IN_FLIGHT_MAX: usize = 1024;

/// An 802.11a/g/n/p receiver. The default takes every frame of a 20 MHz channel.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// The channel's width: 20, 10 (802.11p) or 5.
    pub bandwidth_mhz: u32,
    /// The longest frame or A-MPDU that memory is planned for. Longer ones are counted and skipped.
    pub max_frame_bytes: usize,
    /// The most frames that are decoded as one batch.
    pub frames_in_flight: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self { bandwidth_mhz: 20, max_frame_bytes: 65_535, frames_in_flight: 32 }
    }
}

impl Config {
    /// The rate that the receiver works at, in hertz. Input at any other is resampled.
    pub fn sample_rate(&self) -> f64 {
        f64::from(self.bandwidth_mhz) * 1e6
    }

    /// The first key that is out of range, if any.
    pub fn validate(&self) -> Result<()> {
        let Self { bandwidth_mhz, max_frame_bytes, frames_in_flight } = *self;
        ensure!(
            matches!(bandwidth_mhz, 5 | 10 | 20),
            "wifi.bandwidth_mhz is {bandwidth_mhz}: use 20, 10 or 5"
        );
        ensure!(
            (14..=65_535).contains(&max_frame_bytes),
            "wifi.max_frame_bytes is {max_frame_bytes}: use 14 to 65535"
        );
        ensure!(
            (1..=FRAMES_IN_FLIGHT_MAX).contains(&frames_in_flight),
            "wifi.frames_in_flight is {frames_in_flight}: use 1 to {FRAMES_IN_FLIGHT_MAX}"
        );
        Ok(())
    }
}

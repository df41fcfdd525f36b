//! How samples are stored, and what a stream of them is.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, invalid};

/// The encoding of one complex sample: I then Q, little-endian.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum SampleFormat {
    /// Two `f32`, taken as they are.
    #[default]
    Cf32,
    /// Two `i16`, divided by 32768.
    Ci16,
    /// Two `i8`, divided by 128.
    Ci8,
    /// Two `u8`, less 127.5 and divided by 127.5.
    Cu8,
}

impl SampleFormat {
    pub(crate) const ALL: [Self; 4] = [Self::Cf32, Self::Ci16, Self::Ci8, Self::Cu8];

    /// The size of one complex sample.
    pub const fn bytes(self) -> usize {
        match self {
            Self::Cf32 => 8,
            Self::Ci16 => 4,
            Self::Ci8 | Self::Cu8 => 2,
        }
    }

    /// The byte that fills a silent input.
    pub(crate) const fn silence(self) -> u8 {
        if matches!(self, Self::Cu8) { 128 } else { 0 }
    }

    /// The name used in configs and on the command line.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Cf32 => "cf32",
            Self::Ci16 => "ci16",
            Self::Ci8 => "ci8",
            Self::Cu8 => "cu8",
        }
    }
}

impl fmt::Display for SampleFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for SampleFormat {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::ALL
            .into_iter()
            .find(|format| text.eq_ignore_ascii_case(format.name()))
            .ok_or_else(|| invalid!("`{text}` is no sample format: use cf32, ci16, ci8 or cu8"))
    }
}

/// A stream of samples, with the antennas interleaved sample by sample.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Input {
    /// The encoding of each sample.
    pub format: SampleFormat,
    /// At least one.
    pub antennas: usize,
    /// In hertz, where it is known.
    pub sample_rate: Option<f64>,
}

impl Input {
    /// The bytes of one sample of every antenna.
    pub const fn stride(&self) -> usize {
        self.format.bytes() * self.antennas
    }
}

/// Writes one antenna's samples, of `sample_bytes` each, to their places in an interleaved stream.
pub fn interleave(
    plane: &[u8],
    sample_bytes: usize,
    antenna: usize,
    antennas: usize,
    out: &mut [u8],
) {
    fn spread<const N: usize>(plane: &[u8], antenna: usize, antennas: usize, out: &mut [u8]) {
        let rows = out.as_chunks_mut::<N>().0.chunks_exact_mut(antennas);
        rows.zip(plane.as_chunks().0).for_each(|(row, sample)| row[antenna] = *sample);
    }
    match sample_bytes {
        _ if antennas == 1 => out[..plane.len()].copy_from_slice(plane),
        2 => spread::<2>(plane, antenna, antennas, out),
        4 => spread::<4>(plane, antenna, antennas, out),
        8 => spread::<8>(plane, antenna, antennas, out),
        _ => unreachable!("no format has samples of {sample_bytes} bytes"),
    }
}

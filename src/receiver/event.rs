//! A result of any waveform.

use std::{fmt, io};

use serde::Serialize;

use crate::{nr, ofdm, wifi};

/// One result, on loan from the receiver's arena. Prints as one line for people.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
#[non_exhaustive]
pub enum Event<'a> {
    /// From an `[ofdm]` receiver.
    Burst(ofdm::Burst<'a>),
    /// From an `[nr]` receiver.
    Block(nr::Block<'a>),
    /// From a `[wifi]` receiver.
    Frame(wifi::Frame<'a>),
}

impl<'a> Event<'a> {
    /// The bits, packed most significant first.
    pub fn payload(&self) -> &'a [u8] {
        match self {
            Self::Burst(burst) => burst.payload,
            Self::Block(block) => block.payload,
            Self::Frame(frame) => frame.payload,
        }
    }

    /// Whether its CRC or FCS passed. A burst has neither.
    pub fn checksum_ok(&self) -> Option<bool> {
        match self {
            Self::Burst(_) => None,
            Self::Block(block) => Some(block.crc_ok),
            Self::Frame(frame) => Some(frame.fcs_ok),
        }
    }

    /// Its position, where that is given in samples.
    pub(super) fn sample_mut(&mut self) -> Option<&mut u64> {
        match self {
            Self::Burst(burst) => Some(&mut burst.sample),
            Self::Block(_) => None,
            Self::Frame(frame) => Some(&mut frame.sample),
        }
    }

    /// Writes the line that `rx --json` prints, with its newline. Does not allocate.
    pub fn write_json(&self, mut out: impl io::Write) -> io::Result<()> {
        serde_json::to_writer(&mut out, self)?;
        out.write_all(b"\n")
    }
}

impl fmt::Display for Event<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Burst(burst) => burst.fmt(f),
            Self::Block(block) => block.fmt(f),
            Self::Frame(frame) => frame.fmt(f),
        }
    }
}

//! A result of any waveform.

use std::{fmt, io};

use serde::Serialize;

use crate::text::hex::Hex;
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
    /// From a `[classifier]`.
    #[cfg(feature = "nn")]
    Window(crate::nn::Window<'a>),
    /// In place of the blocks of a slot, or of a window, for which a model failed.
    #[cfg(feature = "nn")]
    Fault(crate::nn::Fault<'a>),
}

impl<'a> Event<'a> {
    /// The bits, packed most significant first. A window's are its scores, as `f32`.
    pub fn payload(&self) -> &'a [u8] {
        match self {
            Self::Burst(burst) => burst.payload,
            Self::Block(block) => block.payload,
            Self::Frame(frame) => frame.payload,
            #[cfg(feature = "nn")]
            Self::Window(window) => bytemuck::cast_slice(window.scores),
            #[cfg(feature = "nn")]
            Self::Fault(_) => &[],
        }
    }

    /// Whether its CRC or FCS passed. A burst has neither.
    pub fn checksum_ok(&self) -> Option<bool> {
        match self {
            Self::Burst(_) => None,
            Self::Block(block) => Some(block.crc_ok),
            Self::Frame(frame) => Some(frame.fcs_ok),
            #[cfg(feature = "nn")]
            Self::Window(_) | Self::Fault(_) => None,
        }
    }

    /// Its position, where that is given in samples.
    pub(super) fn sample_mut(&mut self) -> Option<&mut u64> {
        match self {
            Self::Burst(burst) => Some(&mut burst.sample),
            Self::Block(_) => None,
            Self::Frame(frame) => Some(&mut frame.sample),
            #[cfg(feature = "nn")]
            Self::Window(window) => Some(&mut window.sample),
            #[cfg(feature = "nn")]
            Self::Fault(fault) => fault.sample.as_mut(),
        }
    }

    /// Writes the line that `rx --json` prints, with its newline. Does not allocate.
    pub fn write_json(&self, mut out: impl io::Write) -> io::Result<()> {
        let Self::Block(mut block) = *self else {
            serde_json::to_writer(&mut out, self)?;
            return out.write_all(b"\n");
        };
        // Searching a large block's hex for characters to escape takes longer than decoding it.
        let (payload, mut line) = (std::mem::take(&mut block.payload), io::Cursor::new([0; 1024]));
        serde_json::to_writer(&mut line, &Self::Block(block))?;
        let line = str::from_utf8(&line.get_ref()[..line.position() as usize])
            .map_err(io::Error::other)?;
        let (head, tail) = line.split_once(r#""payload":""#).expect("a block has a payload");
        writeln!(out, r#"{head}"payload":"{}{tail}"#, Hex(payload))
    }
}

impl fmt::Display for Event<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Burst(burst) => burst.fmt(f),
            Self::Block(block) => block.fmt(f),
            Self::Frame(frame) => frame.fmt(f),
            #[cfg(feature = "nn")]
            Self::Window(window) => window.fmt(f),
            #[cfg(feature = "nn")]
            Self::Fault(fault) => fault.fmt(f),
        }
    }
}

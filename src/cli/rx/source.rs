//! The input, streamed or held in memory.

use crate::error::{Result, invalid};
use crate::io::{Reader, Recording};

/// Held samples are handed over in pieces of about this size, so that results are seen in time.
const PIECE_BYTES: usize = 128 << 10;

pub(super) enum Source {
    Streamed { reader: Reader, live: bool },
    Held { bytes: Vec<u8>, piece: usize },
}

impl Source {
    pub(super) fn bytes_to_hold(recording: &Recording) -> Result<u64> {
        let unknown =
            || invalid!("--repeat plans for the input's size, so it needs a file, not a pipe");
        recording.bytes().ok_or_else(unknown)
    }

    pub(super) fn new(recording: Recording, hold: bool) -> Result<Self> {
        let (size, stride) = (recording.bytes(), recording.input().stride());
        let mut streamed = Self::Streamed { reader: recording.start(), live: size.is_none() };
        if !hold {
            return Ok(streamed);
        }
        let mut bytes = Vec::with_capacity(size.unwrap_or(0) as usize);
        streamed.for_each_chunk(|chunk| {
            // A file that has grown since it was planned for is cut there.
            bytes.extend_from_slice(&chunk[..chunk.len().min(bytes.capacity() - bytes.len())]);
            Ok(())
        })?;
        Ok(Self::Held { bytes, piece: PIECE_BYTES.next_multiple_of(stride) })
    }

    /// Whether samples arrive as they are made.
    pub(super) fn is_live(&self) -> bool {
        matches!(self, Self::Streamed { live: true, .. })
    }

    pub(super) fn for_each_chunk(
        &mut self,
        mut take: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        match self {
            Self::Held { bytes, piece } => bytes.chunks(*piece).try_for_each(take),
            Self::Streamed { reader, .. } => {
                while let Some(chunk) = reader.next()? {
                    take(chunk)?;
                }
                Ok(())
            }
        }
    }
}

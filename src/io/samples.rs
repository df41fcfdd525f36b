//! A recording's samples, for a program that feeds its own receiver.

use std::path::Path;

use super::{Decoder, Recording};
use crate::Config;
use crate::error::Result;

const CHUNK_BYTES: usize = 256 << 10;

/// A SigMF, NPY, WAV or raw file, read a chunk at a time.
///
/// ```
/// use arenaphy::Config;
/// use arenaphy::io::Samples;
///
/// let mut config = Config::load("examples/nr.toml")?;
/// let mut samples = Samples::open("examples/nr.sigmf-meta", &mut config)?;
/// assert_eq!(config.input.antennas, Some(4));
/// assert!(!samples.read()?.is_empty());
/// # Ok::<(), arenaphy::Error>(())
/// ```
pub struct Samples {
    decoder: Decoder,
    chunk: Vec<u8>,
}

impl Samples {
    /// Completes the config's `[input]` from the file. A raw file is read as that table says.
    pub fn open(path: impl AsRef<Path>, config: &mut Config) -> Result<Self> {
        let decoder = Recording::open_for(path.as_ref(), config)?.into_decoder();
        Ok(Self { decoder, chunk: vec![0; CHUNK_BYTES] })
    }

    /// The next samples, as [`Receiver::feed`](crate::Receiver::feed) takes them. Empty at the end.
    pub fn read(&mut self) -> Result<&[u8]> {
        let len = self.decoder.read(&mut self.chunk)?;
        Ok(&self.chunk[..len])
    }
}

//! SDRangel's `.sdriq` recordings.
//!
//! The header is little-endian: the sample rate (4 bytes), the centre frequency (8), the start time
//! (8), the bits of a value (4), a filler (4), and the CRC-32 of all that.

use super::dataset::{Dataset, Handle};
use super::encoding::{Encoding, Scalar};

pub(super) const HEADER_BYTES: usize = 32;

fn word(header: &[u8], at: usize) -> u32 {
    u32::from_le_bytes([header[at], header[at + 1], header[at + 2], header[at + 3]])
}

pub(super) fn is_header(start: &[u8]) -> bool {
    start.len() >= HEADER_BYTES
        && matches!(word(start, 20), 16 | 24)
        && word(start, 28) == crc32fast::hash(&start[..28])
}

/// Reads on from the end of `header`.
pub(super) fn open(handle: Handle, header: &[u8]) -> Dataset {
    let scalar = if word(header, 20) == 16 { Scalar::I16 } else { Scalar::I24In32 };
    let extent = handle.extent(HEADER_BYTES as u64, None);
    Dataset {
        antennas: Some(1),
        sample_rate: Some(f64::from(word(header, 0))).filter(|&rate| rate > 0.0),
        ..Dataset::new(handle, Encoding { scalar, big_endian: false }, extent)
    }
}

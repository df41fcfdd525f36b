//! WAV and RF64 files whose two channels are I and Q.

use std::io::{self, Read};

use super::dataset::{Dataset, Handle};
use super::encoding::{Encoding, Scalar};
use crate::error::Result;

/// How far into the file the samples may start.
const HEADER_BYTES_MAX: u64 = 16 << 20;
const PCM: u64 = 1;
const FLOAT: u64 = 3;
const EXTENSIBLE: u64 = 0xfffe;

/// Reads on from the end of the first 12 bytes.
pub(super) fn open(handle: Handle) -> Result<Dataset> {
    let cut_short = |_| handle.invalid("the WAV file ends before its samples start");
    let mut format = None;
    let mut long_size = None;
    let mut position = 12;
    let size = loop {
        let mut header = [0; 8];
        (&handle.file).read_exact(&mut header).map_err(cut_short)?;
        position += 8;
        let size = little_endian(&header[4..]);
        if header.starts_with(b"data") {
            break size;
        }
        let padded = size.next_multiple_of(2);
        position += padded;
        if position > HEADER_BYTES_MAX {
            return Err(handle.invalid("the WAV file has no samples in its first 16 MiB"));
        }
        let mut start = [0; 26];
        let mut body = (&handle.file).take(padded);
        body.read_exact(&mut start[..size.min(26) as usize]).map_err(cut_short)?;
        io::copy(&mut body, &mut io::sink()).map_err(cut_short)?;
        match &header[..4] {
            b"fmt " => format = Some(start),
            b"ds64" => long_size = Some(little_endian(&start[8..16])),
            _ => {}
        }
    };
    let format = format.ok_or_else(|| handle.invalid("the WAV file has no `fmt ` chunk"))?;
    let (channels, bits) = (little_endian(&format[2..4]), little_endian(&format[14..16]));
    if channels != 2 {
        let problem = format!("a WAV file needs 2 channels, I and Q, but this has {channels}");
        return Err(handle.invalid(problem));
    }
    let tag = match little_endian(&format[..2]) {
        EXTENSIBLE => little_endian(&format[24..]),
        tag => tag,
    };
    let scalar = match (tag, bits) {
        (PCM, 8) => Some(Scalar::U8),
        (PCM, _) => Scalar::new('i', bits),
        (FLOAT, _) => Scalar::new('f', bits),
        _ => None,
    };
    let scalar = scalar.ok_or_else(|| {
        handle.invalid(format!(
            "WAV encoding {tag} with {bits} bits is neither PCM nor floating point"
        ))
    })?;
    // A recorder that was killed, or wrote to a pipe, never went back to fill in the size.
    let size = match size {
        0 | 0x7fff_ffff | 0xffff_ffff => long_size.filter(|&size| size > 0),
        size => Some(size),
    };
    let extent = handle.extent(position, size);
    Ok(Dataset {
        antennas: Some(1),
        sample_rate: Some(little_endian(&format[4..8]) as f64).filter(|&rate| rate > 0.0),
        ..Dataset::new(handle, Encoding { scalar, big_endian: false }, extent)
    })
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

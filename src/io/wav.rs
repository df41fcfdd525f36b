//! WAV and RF64 files whose two channels are I and Q.

use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use super::dataset::{Dataset, Handle};
use super::encoding::{Encoding, Scalar};
use crate::error::Result;

/// How far into the file the samples may start.
const HEADER_BYTES_MAX: u64 = 16 << 20;
const PCM: u64 = 1;
const FLOAT: u64 = 3;
const EXTENSIBLE: u64 = 0xfffe;

/// A size of 32 bits starts again from 0 here.
const WRAP: u64 = 1 << 32;
/// How many chunks, such as tags, may follow the samples.
const LAST_CHUNKS_MAX: usize = 64;

pub(super) fn is_header(start: &[u8]) -> bool {
    matches!(start.get(..4), Some(b"RIFF" | b"RF64" | b"BW64")) && start.get(8..12) == Some(b"WAVE")
}

/// Reads on from the end of `magic`, the first 12 bytes.
pub(super) fn open(handle: Handle, magic: &[u8]) -> Result<Dataset> {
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
    let (size, trailer_bytes) = match (size, handle.len) {
        (None, _) => (None, None),
        (Some(size), Some(len)) => (true_size(&handle, position, size, len), None),
        // A pipe cannot be looked ahead in, so it is read to its end unless chunks are to follow.
        (Some(size), None) if long_size.is_none() => {
            let trailer = (little_endian(&magic[4..8]) + 8).wrapping_sub(position + size) % WRAP;
            (8..HEADER_BYTES_MAX).contains(&trailer).then_some((size, trailer)).unzip()
        }
        (size, None) => (size, None),
    };
    let extent = handle.extent(position, size);
    Ok(Dataset {
        antennas: Some(1),
        trailer_bytes,
        sample_rate: Some(little_endian(&format[4..8]) as f64).filter(|&rate| rate > 0.0),
        ..Dataset::new(handle, Encoding { scalar, big_endian: false }, extent)
    })
}

/// The bytes of samples from `start` on, in a file of `len` bytes whose header says `stated`.
/// Recorders let that wrap round past 4 GiB, hold it at a limit, or leave it stale when they are
/// killed. So it is believed only where the file ends or other chunks follow. `None` is all the rest.
fn true_size(handle: &Handle, start: u64, stated: u64, len: u64) -> Option<u64> {
    let Some(spare) = len.checked_sub(start.saturating_add(stated)) else { return Some(stated) };
    let size = stated + spare / WRAP * WRAP;
    if only_chunks_follow(handle, start + size, len) {
        return Some(size);
    }
    let path = handle.path.display();
    log::warn!("{path} goes on for {spare} bytes more than its header says: reading them too");
    None
}

fn only_chunks_follow(handle: &Handle, mut at: u64, len: u64) -> bool {
    for _ in 0..LAST_CHUNKS_MAX {
        at = at.next_multiple_of(2);
        if at >= len {
            return at <= len + 1;
        }
        let mut header = [0; 8];
        let is_named = |name: &[u8]| name.iter().all(|byte| matches!(byte, b' '..=b'~'));
        if handle.file.read_exact_at(&mut header, at).is_err() || !is_named(&header[..4]) {
            return false;
        }
        at += 8 + little_endian(&header[4..]);
    }
    false
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

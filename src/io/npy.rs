//! NumPy arrays, read as recordings.

use std::io::Read;

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};

use super::dataset::{Dataset, Handle};
use super::encoding::{Encoding, Scalar};
use super::{ANTENNAS_MAX, Hints};
use crate::error::{Result, ensure, invalid};

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";
const HEADER_BYTES_MAX: usize = 4096;
/// The parser takes exponential time over nested brackets, and a plain array has two.
const BRACKETS_MAX: usize = 4;

/// All that precedes the values of an array in C order. `shape` is what stands between its brackets.
pub(super) fn header_for(descr: &str, shape: &str) -> Vec<u8> {
    let text = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({shape}), }}");
    // With the 10 bytes before it, the text ends at a multiple of 64.
    let len = (10 + text.len() + 1).next_multiple_of(64) - 10;
    let text = format!("{text:0$}\n", len - 1);
    [MAGIC, &[1, 0], &(len as u16).to_le_bytes(), text.as_bytes()].concat()
}

/// Reads on from the end of `magic`, the file's first 12 bytes.
pub(super) fn open(handle: Handle, magic: &[u8], hints: Hints) -> Result<Dataset> {
    let (header, start) =
        read_header(&handle.file, magic).map_err(|error| handle.invalid(error))?;
    let (encoding, mut shape) =
        complex_view(&header, hints).map_err(|error| handle.invalid(error))?;
    if header.order() == Order::Fortran {
        shape.reverse();
    }
    let bytes =
        shape.iter().fold(encoding.sample_bytes() as u64, |all, &size| all.saturating_mul(size));
    let given = hints.antennas.map(|antennas| antennas as u64);
    // Antennas run along the axis whose length was given, or else along the shorter one.
    let (antennas, planar) = match shape[..] {
        [_] => (1, None),
        [0, columns] => (columns, None),
        [_, columns] if Some(columns) == given => (columns, None),
        [rows, columns] if Some(rows) == given || rows < columns => (rows, Some(columns)),
        [_, columns] => (columns, None),
        _ => (0, None),
    };
    if !(1..=ANTENNAS_MAX as u64).contains(&antennas) || bytes == u64::MAX {
        return Err(handle.invalid(format!(
            "an array of shape {:?} is no recording: save (samples,), (samples, antennas) or \
             (antennas, samples), with at most {ANTENNAS_MAX} antennas",
            header.shape()
        )));
    }
    let planar = planar.filter(|_| antennas > 1);
    if planar.is_some() && handle.len.is_none() {
        return Err(handle.invalid("an (antennas, samples) array cannot be piped: name the file"));
    }
    let extent = handle.extent(start, Some(bytes));
    Ok(Dataset {
        antennas: Some(antennas as usize),
        planar,
        ..Dataset::new(handle, encoding, extent)
    })
}

/// The header of an array that is no recording, and where its values start.
pub(crate) fn read_array_header(mut file: impl Read) -> Result<(NpyHeader, u64)> {
    let mut magic = [0; 12];
    let is_npy = file.read_exact(&mut magic).is_ok() && magic.starts_with(MAGIC);
    ensure!(is_npy, "this is no NPY file: write it with numpy.save");
    read_header(file, &magic)
}

/// The header, and where the data starts. `rest` follows `magic`, the first 12 bytes.
pub(crate) fn read_header(rest: impl Read, magic: &[u8]) -> Result<(NpyHeader, u64)> {
    let len = match *magic {
        [.., 1, _, low, high, _, _] => 10 + usize::from(u16::from_le_bytes([low, high])),
        [.., a, b, c, d] => 12 + u32::from_le_bytes([a, b, c, d]) as usize,
        _ => 0,
    };
    ensure!(
        (magic.len()..=HEADER_BYTES_MAX).contains(&len),
        "the NPY header claims {len} bytes: the limit is {HEADER_BYTES_MAX}"
    );
    let mut bytes = vec![0; len];
    let read = magic.chain(rest).read_exact(&mut bytes);
    read.map_err(|_| invalid!("the NPY file ends inside its header"))?;
    let brackets = bytes.iter().skip(10).filter(|byte| b"([{".contains(byte)).count();
    ensure!(brackets <= BRACKETS_MAX, "the array holds records: save it as complex64");
    // The parser multiplies the sizes unchecked.
    let numbers = bytes.split(|byte| !byte.is_ascii_digit());
    let sizes = numbers.filter_map(|digits| str::from_utf8(digits).ok()?.parse::<f64>().ok());
    let elements: f64 = sizes.map(|size| size.max(1.0)).product();
    ensure!(elements < 1e18, "the array's shape is impossibly large");
    let header = NpyHeader::from_reader(&bytes[..]);
    Ok((header.map_err(|error| invalid!("the NPY header is damaged: {error}"))?, len as u64))
}

/// The array's encoding and shape in complex samples.
fn complex_view(header: &NpyHeader, hints: Hints) -> Result<(Encoding, Vec<u64>)> {
    let dtype = header.dtype();
    let unsupported = || invalid!("dtype {} holds no samples: save complex64", dtype.descr());
    let DType::Plain(number) = &dtype else { return Err(unsupported()) };
    let bits = number.size_field().saturating_mul(8);
    let scalar = match number.type_char() {
        TypeChar::Complex => Scalar::new('f', bits / 2),
        TypeChar::Float => Scalar::new('f', bits),
        TypeChar::Int => Scalar::new('i', bits),
        TypeChar::Uint => Scalar::new('u', bits),
        _ => None,
    };
    let big_endian = number.endianness() == Endianness::Big;
    let encoding = Encoding { scalar: scalar.ok_or_else(unsupported)?, big_endian };
    let shape = match header.shape() {
        shape if number.type_char() == TypeChar::Complex => shape.to_vec(),
        [rest @ .., 2] if !rest.is_empty() && header.order() == Order::C => rest.to_vec(),
        [values] if hints.format.is_some() => {
            let antennas = hints.antennas.unwrap_or(1).max(1) as u64;
            vec![values / 2 / antennas, antennas]
        }
        shape => {
            return Err(invalid!(
                "the array is real ({}, shape {shape:?}), not complex: save complex64, or put I and Q \
                 on a last axis of 2 in C order, or give --format if they alternate in one row",
                dtype.descr()
            ));
        }
    };
    Ok((encoding, shape))
}

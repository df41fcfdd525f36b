//! Which encoding the stored bytes have.
//!
//! Radio samples are close to Gaussian. Under the right encoding they therefore take fewer bits to
//! describe than are stored, and under a wrong one they fill the type's whole range.

use num_complex::Complex32;

use super::excerpt::Excerpt;
use crate::device::cpu::Isa;
use crate::error::Result;
use crate::io::{Encoding, Scalar};
use crate::ops::convert::cpu::gather;
use crate::receiver::diagnosis::shape;

/// Each under its name in SigMF.
const ENCODINGS: [(&str, Scalar, bool); 12] = [
    ("cf32_le", Scalar::F32, false),
    ("ci16_le", Scalar::I16, false),
    ("ci8", Scalar::I8, false),
    ("cu8", Scalar::U8, false),
    ("cf64_le", Scalar::F64, false),
    ("ci32_le", Scalar::I32, false),
    ("cu16_le", Scalar::U16, false),
    ("cf32_be", Scalar::F32, true),
    ("ci16_be", Scalar::I16, true),
    ("cf64_be", Scalar::F64, true),
    ("ci32_be", Scalar::I32, true),
    ("cu16_be", Scalar::U16, true),
];
/// The bytes are taken from so many places, of about this size.
const PLACES: u64 = 16;
const PLACE_BYTES: usize = 4096;
/// The level is measured over so many samples, since a burst may be far above the noise.
const BLOCK: usize = 32;
/// An encoding that saves this many bits of each byte is worth a trial.
const SAVING_MIN: f32 = 0.1;

pub(super) fn sigmf_name(encoding: Encoding) -> Option<&'static str> {
    let is_it = |&(_, scalar, big_endian): &(_, _, _)| Encoding { scalar, big_endian } == encoding;
    ENCODINGS.into_iter().find(is_it).map(|(name, ..)| name)
}

/// The two that explain the bytes best, if they do so better than `stated`, with the bits of each
/// byte that they save over it.
pub(super) fn likelier_than(stated: Encoding, excerpt: &Excerpt) -> Result<Vec<(Encoding, f32)>> {
    let bytes = sample(excerpt, stated)?;
    let stated_bits = bits_per_byte(stated, &bytes);
    let encodings = ENCODINGS.map(|(_, scalar, big_endian)| Encoding { scalar, big_endian });
    let savings = encodings.map(|it| (it, stated_bits - bits_per_byte(it, &bytes)));
    let mut better = Vec::from_iter(savings.into_iter().filter(|(_, saving)| *saving > SAVING_MIN));
    better.sort_by(|a, b| b.1.total_cmp(&a.1));
    better.truncate(2);
    Ok(better)
}

/// Bytes from all over the input, without silence, which looks the same under every encoding.
fn sample(excerpt: &Excerpt, stated: Encoding) -> Result<Vec<u8>> {
    let (stored, mut bytes) = (&excerpt.0, Vec::new());
    // Whole samples of any width, which keep an antenna that lies apart in one piece.
    let width = 48;
    let unit = width * stored.planes().unwrap_or(1);
    let (units, each) = (stored.bytes() / unit as u64, PLACE_BYTES.div_ceil(unit) as u64);
    let pitch = (units / PLACES).max(each);
    for first in (0..units).step_by(pitch as usize) {
        let mut place = vec![0; each.min(units - first) as usize * unit];
        stored.read(first * unit as u64, width, &mut place)?;
        let word = stated.sample_bytes().next_power_of_two().max(8);
        bytes.extend(
            place.chunks_exact(word).filter(|word| word.iter().any(|&it| it != 0)).flatten(),
        );
    }
    Ok(bytes)
}

/// What it takes to describe one of these bytes as part of Gaussian samples.
fn bits_per_byte(encoding: Encoding, bytes: &[u8]) -> f32 {
    /// The entropy of a Gaussian of unit variance.
    const GAUSSIAN_BITS: f32 = 2.05;
    /// Floats are ever finer towards zero, which few true samples come as close to as this.
    const SMALLEST_SHARE: f32 = 1.0 / 4096.0;
    const INTEGER_STEPS_MAX: f32 = 32768.0;
    let (format, isa, size) = (encoding.format(), Isa::widest(), encoding.scalar.bytes());
    let (mut converted, mut block) = (vec![0; BLOCK * format.bytes()], [Complex32::ZERO; BLOCK]);
    let blocks = bytes.chunks_exact(BLOCK * encoding.sample_bytes());
    let count = blocks.len() as f32;
    let bits = blocks.map(|stored| {
        encoding.convert(stored, &mut converted);
        gather(isa, format, &converted, 1, 0, &mut block);
        let deviation = (shape::centre(isa, &mut { block }) / 2.0).sqrt();
        let mantissa_bits = match encoding.scalar {
            Scalar::F16 => 10.5,
            Scalar::F32 => 23.5,
            Scalar::F64 => 52.5,
            _ => return (deviation * 2_f32.powi(8 * size as i32 - 1)).max(0.5).log2(),
        };
        let parts: &[f32] = bytemuck::cast_slice(&block);
        // Floats that a radio's integers were scaled to hold no more than those did.
        let steps = deviation / common_step(parts);
        if (0.5..INTEGER_STEPS_MAX).contains(&steps) {
            return steps.log2();
        }
        let shares = parts.iter().map(|part| (part.abs() / deviation).max(SMALLEST_SHARE));
        // Bytes that are no floats at all read as zeros, and cost the most.
        let exponent_bits = shares.map(|share| -share.min(4.0).log2()).sum::<f32>();
        mantissa_bits + exponent_bits / parts.len() as f32
    });
    (bits.sum::<f32>() / count + GAUSSIAN_BITS) / size as f32
}

/// The largest power of two that all of `values` are multiples of.
fn common_step(values: &[f32]) -> f32 {
    let lowest_bit = |value: &f32| {
        let (bits, fraction_bits) = (value.abs().to_bits(), f32::MANTISSA_DIGITS - 1);
        let power_of_two = f32::from_bits(bits >> fraction_bits << fraction_bits);
        power_of_two / (1 << fraction_bits.saturating_sub(bits.trailing_zeros())) as f32
    };
    values.iter().filter(|it| **it != 0.0).map(lowest_bit).fold(f32::INFINITY, f32::min)
}

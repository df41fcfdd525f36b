//! Operators: the building blocks of every pipeline.

pub mod channel;
pub mod convert;
pub(crate) mod correlate;
pub(crate) mod crc;
pub mod demap;
pub mod equalize;
pub mod fft;
pub mod ldpc;
pub mod math;
pub mod matmul;
pub mod ofdm;
pub(crate) mod rate_match;
pub mod resample;
pub(crate) mod scramble;
pub mod search;
#[cfg(test)]
mod tests;
pub mod viterbi;

use crate::error::{Result, ensure};
use crate::memory::arena::ALIGNMENT;
pub use crate::pipeline::{Bound, Input, Operand, Operator, Output, Tile, Tiled, Value};

/// What a buffer of `len` values takes in the arena.
const fn aligned_bytes<T>(len: usize) -> u64 {
    (len as u64).saturating_mul(size_of::<T>() as u64).div_ceil(ALIGNMENT).saturating_mul(ALIGNMENT)
}

/// Refuses an array that is empty, or that kernels cannot index in 32 bits.
fn check_size(shape: &[usize]) -> Result<()> {
    let count = shape.iter().fold(1, |count: usize, &size| count.saturating_mul(size));
    ensure!(
        (1..1 << 31).contains(&count),
        "cannot hold a {shape:?} array: it must have from 1 to under 2^31 values"
    );
    Ok(())
}

/// Refuses a caller's slice that is not as long as its buffer.
fn check_len(what: &str, given: usize, planned: usize) -> Result<()> {
    ensure!(given == planned, "got {given} {what}, but {planned} were planned");
    Ok(())
}

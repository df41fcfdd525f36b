//! Operators: the building blocks of every pipeline.

pub mod convert;
pub(crate) mod crc;
pub mod demap;
pub mod equalize;
pub mod fft;
pub mod ldpc;
pub mod matmul;
pub mod ofdm;
pub(crate) mod rate_match;
pub mod resample;
pub(crate) mod scramble;
pub mod search;
pub mod viterbi;

use bytemuck::Pod;

use crate::error::{Result, ensure};
use crate::memory::arena::ALIGNMENT;
use crate::pipeline::{Buf, Pipeline};

/// What a buffer of `len` values takes in the arena.
const fn aligned_bytes<T>(len: usize) -> u64 {
    (len as u64).saturating_mul(size_of::<T>() as u64).div_ceil(ALIGNMENT).saturating_mul(ALIGNMENT)
}

/// Sets the whole of a bound operator's buffer; `what` names its values in an error.
fn write_all<T: Pod>(pipeline: &mut Pipeline, what: &str, buf: Buf<T>, values: &[T]) -> Result<()> {
    ensure!(
        values.len() == buf.len(),
        "got {} {what}, but {} were planned",
        values.len(),
        buf.len()
    );
    pipeline.upload(0, buf, values)
}

/// Waits for a bound operator, and gets the whole of one of its buffers.
fn read_all<T: Pod>(
    pipeline: &mut Pipeline,
    what: &str,
    buf: Buf<T>,
    room: &mut [T],
) -> Result<()> {
    ensure!(
        room.len() == buf.len(),
        "got room for {} {what}, but there are {}",
        room.len(),
        buf.len()
    );
    pipeline.download(0, buf, room)
}

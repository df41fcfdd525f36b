//! Measuring what a GPU holds for this process.

use super::Context;
use crate::device::GpuProperties;
use crate::error::Result;

/// All that is in use on the card, so an upper limit where other programs share it.
pub(crate) fn held_bytes(gpu: &GpuProperties) -> Result<u64> {
    let (free, total) = Context::primary(gpu)?.memory_bytes()?;
    Ok(total - free)
}

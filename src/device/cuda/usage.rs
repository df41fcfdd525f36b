//! Measuring what a GPU holds for this process.

use std::sync::OnceLock;

use super::Context;
use crate::device::GpuProperties;
use crate::device::system::proc_bytes;
use crate::error::Result;

static SPARE_AT_START: OnceLock<u64> = OnceLock::new();

/// Call this before the driver is loaded.
pub(super) fn note_start() {
    SPARE_AT_START.get_or_init(spare_bytes);
}

/// The RAM that is available, or in this process's own pages. What a Jetson's GPU takes is neither.
fn spare_bytes() -> u64 {
    let own = ["RssAnon", "RssShmem"].map(|name| proc_bytes("/proc/self/status", name));
    own.into_iter().chain([proc_bytes("/proc/meminfo", "MemAvailable")]).flatten().sum()
}

/// Other programs count too: all that they hold on a card, and what they took since our start on a
/// Jetson.
pub(crate) fn held_bytes(gpu: &GpuProperties) -> Result<u64> {
    if gpu.integrated {
        return Ok(SPARE_AT_START.get_or_init(spare_bytes).saturating_sub(spare_bytes()));
    }
    let (free, total) = Context::primary(gpu)?.memory_bytes()?;
    Ok(total.saturating_sub(free))
}

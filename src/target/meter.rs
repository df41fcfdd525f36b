//! The arenas of everything that is bound with one device, added up.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::memory::{Region, Usage};

/// Its figures are atomic, so that a run never waits for a thread that is binding.
#[derive(Debug, Default)]
pub(crate) struct Meter([Gauges; Region::ALL.len()]);

#[derive(Debug, Default)]
struct Gauges {
    reserved: AtomicU64,
    allocated: AtomicU64,
    peak_reserved: AtomicU64,
    peak_allocated: AtomicU64,
}

impl Meter {
    pub(super) fn add(&self, region: Region, usage: Usage) {
        let gauges = &self.0[region as usize];
        for (now, peak, bytes) in [
            (&gauges.reserved, &gauges.peak_reserved, usage.reserved_bytes),
            (&gauges.allocated, &gauges.peak_allocated, usage.allocated_bytes),
        ] {
            peak.fetch_max(now.fetch_add(bytes, Relaxed) + bytes, Relaxed);
        }
    }

    pub(super) fn remove(&self, region: Region, usage: Usage) {
        let gauges = &self.0[region as usize];
        gauges.reserved.fetch_sub(usage.reserved_bytes, Relaxed);
        gauges.allocated.fetch_sub(usage.allocated_bytes, Relaxed);
    }

    /// A run has this much scratch live at once, beside all that lasts.
    pub(crate) fn note_scratch(&self, region: Region, bytes: u64) {
        let gauges = &self.0[region as usize];
        let in_use = gauges.allocated.load(Relaxed) + bytes;
        // Most runs only read, so pipelines on other cores keep the cache line.
        if in_use > gauges.peak_allocated.load(Relaxed) {
            gauges.peak_allocated.fetch_max(in_use, Relaxed);
        }
    }

    pub(crate) fn usage(&self, region: Region) -> Usage {
        let gauges = &self.0[region as usize];
        Usage {
            reserved_bytes: gauges.reserved.load(Relaxed),
            allocated_bytes: gauges.allocated.load(Relaxed),
            peak_bytes: gauges.peak_allocated.load(Relaxed),
        }
    }

    pub(crate) fn peak_reserved_bytes(&self, region: Region) -> u64 {
        self.0[region as usize].peak_reserved.load(Relaxed)
    }

    pub(crate) fn reset_peaks(&self) {
        for gauges in &self.0 {
            gauges.peak_reserved.store(gauges.reserved.load(Relaxed), Relaxed);
            gauges.peak_allocated.store(gauges.allocated.load(Relaxed), Relaxed);
        }
    }
}

//! Counts the allocations of the threads that carry samples and results.
//!
//! A scrape, a reload or a reconnection may allocate, so the process's own count says nothing.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};

static COUNT: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static WATCHED: Cell<bool> = const { Cell::new(false) };
}

/// Called by the allocator.
pub(crate) fn note_allocation() {
    if WATCHED.get() {
        COUNT.fetch_add(1, Ordering::Relaxed);
    }
}

/// Runs `work`, counting what it allocates on this thread.
pub(super) fn watched<T>(work: impl FnOnce() -> T) -> T {
    WATCHED.set(true);
    let result = work();
    WATCHED.set(false);
    result
}

pub(super) fn watched_count() -> u64 {
    COUNT.load(Ordering::Relaxed)
}

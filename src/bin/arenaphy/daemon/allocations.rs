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
pub(super) fn count_allocations<T>(work: impl FnOnce() -> T) -> T {
    WATCHED.set(true);
    let result = work();
    WATCHED.set(false);
    result
}

/// Makes the allocator give each large buffer back to the system when it is freed.
///
/// glibc otherwise raises its threshold for that to the largest buffer freed so far, and the rings
/// of one reload after another would leave resident holes in its heap.
pub(super) fn return_freed_buffers() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes no pointer, and may be made at any time.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
    }
}

pub(super) fn allocation_count() -> u64 {
    COUNT.load(Ordering::Relaxed)
}

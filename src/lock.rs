//! Locking a mutex whose data stays usable after a panic.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Ignores poisoning, so that one thread's panic does not become every thread's.
#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

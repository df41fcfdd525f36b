//! A host arena that lives in a `static`.

use core::cell::UnsafeCell;
use core::sync::atomic::{AtomicBool, Ordering};

/// `BYTES` of storage, aligned as an arena must be, that can be taken once.
///
/// ```
/// static ARENA: arenaphy::memory::StaticArena<4096> = arenaphy::memory::StaticArena::new();
///
/// assert_eq!(ARENA.take().unwrap().len(), 4096);
/// assert!(ARENA.take().is_none());
/// ```
#[repr(C, align(256))]
pub struct StaticArena<const BYTES: usize> {
    bytes: UnsafeCell<[u8; BYTES]>,
    taken: AtomicBool,
}

const _: () = assert!(align_of::<StaticArena<0>>() as u64 == super::arena::ALIGNMENT);

// SAFETY: the bytes are reached only through the one reference that `take` gives.
unsafe impl<const BYTES: usize> Sync for StaticArena<BYTES> {}

impl<const BYTES: usize> StaticArena<BYTES> {
    /// All zeros, so that it takes no room in the program's file.
    #[allow(clippy::new_without_default)]
    pub const fn new() -> Self {
        Self { bytes: UnsafeCell::new([0; BYTES]), taken: AtomicBool::new(false) }
    }

    /// The storage, the first time.
    #[allow(clippy::mut_from_ref)]
    pub fn take(&'static self) -> Option<&'static mut [u8]> {
        // SAFETY: only one caller ever finds `taken` false.
        (!self.taken.swap(true, Ordering::AcqRel))
            .then(|| unsafe { &mut (&mut *self.bytes.get())[..] })
    }
}

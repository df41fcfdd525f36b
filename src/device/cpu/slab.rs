//! The host region's memory.

use std::ptr::NonNull;

use crate::error::{Error, Result, invalid};
use crate::memory::ByteSize;
use crate::memory::arena::ALIGNMENT;

/// Zeroed memory whose every page has been touched, so that none is first faulted in `run`.
pub(crate) struct HostSlab {
    start: NonNull<u8>,
    bytes: usize,
    mapped: bool,
}

// SAFETY: the slab owns its bytes, and nothing about them is tied to a thread.
unsafe impl Send for HostSlab {}

impl HostSlab {
    pub(crate) fn map(bytes: usize) -> Result<Self> {
        let bytes = bytes.max(1);
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new anonymous mapping touches no memory that exists.
        let address = unsafe { libc::mmap(std::ptr::null_mut(), bytes, access, flags, -1, 0) };
        let start = NonNull::new(address.cast()).filter(|_| address != libc::MAP_FAILED);
        let start = start.ok_or_else(|| {
            Error::OutOfMemory(format!(
                "out of memory: the system refused {} for the host arena ({}; see `ulimit -v`)",
                ByteSize(bytes as u64),
                std::io::Error::last_os_error(),
            ))
        })?;
        #[cfg(target_os = "linux")]
        // SAFETY: advice on our own mapping. Huge pages save TLB misses; failing is harmless.
        unsafe {
            libc::madvise(address, bytes, libc::MADV_HUGEPAGE)
        };
        Ok(Self { start, bytes, mapped: true }.touched())
    }

    /// Uses the caller's storage, such as a `static`.
    pub(crate) fn within(storage: &'static mut [u8], bytes: usize) -> Result<Self> {
        let (given, padding) = (storage.len(), storage.as_ptr().align_offset(ALIGNMENT as usize));
        let aligned = storage.get_mut(padding..padding + bytes).ok_or_else(|| {
            invalid!(
                "the host arena needs {bytes} bytes aligned to {ALIGNMENT}, but the storage has \
                 {given}: give it {} bytes",
                bytes + ALIGNMENT as usize
            )
        })?;
        Ok(Self { start: NonNull::from(aligned).cast(), bytes, mapped: false }.touched())
    }

    /// Keeps the pages in RAM for as long as they are mapped.
    pub(crate) fn lock(&self) -> Result<()> {
        // SAFETY: the slab owns these bytes, and locking does not change them.
        if unsafe { libc::mlock(self.start.as_ptr().cast(), self.bytes) } == 0 {
            return Ok(());
        }
        Err(Error::Device(format!(
            "cannot lock the host arena of {} in RAM ({}): raise `ulimit -l`, or LimitMEMLOCK in a \
             systemd unit",
            ByteSize(self.bytes as u64),
            std::io::Error::last_os_error(),
        )))
    }

    fn touched(self) -> Self {
        // SAFETY: the slab owns these bytes.
        unsafe { self.start.write_bytes(0, self.bytes) };
        self
    }

    pub(crate) fn address(&self) -> u64 {
        self.start.as_ptr().expose_provenance() as u64
    }
}

impl Drop for HostSlab {
    fn drop(&mut self) {
        if self.mapped {
            // SAFETY: this is the mapping that `map` made, and no borrow outlives the slab.
            unsafe { libc::munmap(self.start.as_ptr().cast(), self.bytes) };
        }
    }
}

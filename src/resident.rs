//! Memory outside the arena that is resident from the start, or only for a moment.
//!
//! The system backs a page only when it is first written, so an untouched buffer would make the
//! process grow, and take page faults, long after it was ready.

use bytemuck::Pod;

/// No system that we run on has smaller pages.
const PAGE_BYTES: usize = 4096;
/// Less than this is within the estimate for the program, and not worth a walk through the heap.
const LARGE_BYTES: usize = 512 << 10;

/// `len` zeros, with every page touched.
pub fn zeros<T: Pod>(len: usize) -> Vec<T> {
    let mut values = vec![T::zeroed(); len];
    let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut values);
    for index in (0..bytes.len()).step_by(PAGE_BYTES).chain(bytes.len().checked_sub(1)) {
        // The compiler would drop a plain store of the zero that is there already.
        bytes[index] = std::hint::black_box(0);
    }
    values
}

/// `len` zeros that are freed again soon, as one of a series of which a plan counts only the largest.
pub(crate) fn passing_zeros<T: Pod>(len: usize) -> Vec<T> {
    // glibc keeps freed blocks of up to 32 MiB, and maps a larger one beside them.
    if len.saturating_mul(size_of::<T>()) >= LARGE_BYTES {
        trim_heap();
    }
    vec![T::zeroed(); len]
}

/// Returns the heap's free pages to the system, so that they do not count beside what comes next.
pub(crate) fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: this touches no memory that is in use.
    unsafe {
        libc::malloc_trim(0)
    };
}

//! Memory outside the arena that is resident from the start.
//!
//! The system backs a page only when it is first written, so an untouched buffer would make the
//! process grow, and take page faults, long after it was ready.

use bytemuck::Pod;

/// No system that we run on has smaller pages.
const PAGE_BYTES: usize = 4096;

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

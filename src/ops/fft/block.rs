//! The sizes that kernels/block_fft.cuh transforms inside one thread block.

/// The threads that share one transform of `len` points, if `BlockFft` has that size.
pub(crate) const fn block_fft_threads(len: usize) -> Option<usize> {
    let held = if len.is_multiple_of(3) { 24 } else { 16 };
    let fits = len <= 4096 && len.is_multiple_of(held) && (len / held).is_power_of_two();
    if fits { Some(len / held) } else { None }
}

//! One buffer for threads whose parts of it are not runs of their own.

use std::marker::PhantomData;

/// A buffer in which threads write interleaved parts.
pub(crate) struct DisjointSlice<'a, T> {
    start: *mut T,
    len: usize,
    loan: PhantomData<&'a mut [T]>,
}

// SAFETY: the only access is `part`, whose callers keep their parts apart.
unsafe impl<T: Send> Sync for DisjointSlice<'_, T> {}

impl<'a, T> DisjointSlice<'a, T> {
    pub(crate) fn new(values: &'a mut [T]) -> Self {
        Self { start: values.as_mut_ptr(), len: values.len(), loan: PhantomData }
    }

    /// # Safety
    /// No other part that overlaps it may be in use.
    #[allow(clippy::mut_from_ref)]
    #[inline(always)]
    pub(crate) unsafe fn part(&self, start: usize, len: usize) -> &mut [T] {
        assert!(start <= self.len && len <= self.len - start);
        // SAFETY: it is inside the loan, and the caller has it alone.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(start), len) }
    }
}

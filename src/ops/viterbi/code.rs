//! The convolutional code, and the figures that every decoder of it shares.

/// Frames begin on whole words of output.
pub(crate) const WORD_BITS: usize = 32;
pub(super) const SOFT_MAX: i8 = 31;
/// The steps that a window of a long frame runs before and after the bits that it keeps. Paths merge
/// within that even when the code is punctured to rate 5/6.
pub(super) const OVERLAP: usize = 128;

/// The encoder's two outputs, the first lower, for a register whose newest bit is bit 6.
pub(super) const fn branch_label(register: u8) -> u8 {
    ((register & 0o133).count_ones() % 2 + (register & 0o171).count_ones() % 2 * 2) as u8
}

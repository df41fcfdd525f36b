//! Telling that a codeword will not converge. `kernels/ops/ldpc.cuh` has the same rule.
//!
//! The two punctured columns start from nothing and meet most rows, so the decoder's certainty of
//! them shows its state at any rate. The syndrome does not: at a low rate it stays near that of
//! noise until the last few iterations.

/// A bit's certainty counts up to here, in steps of an LLR.
pub(super) const CERTAINTY_MAX: u8 = 72;

/// From this mean certainty on, a stall may be a few wrong bits that later iterations mend.
const CEILING_MAX: usize = 32;

/// The highest sums of the punctured bits' certainties so far.
pub(super) struct Progress {
    ceiling: u32,
    /// Up to the iteration before the last, and up to the last.
    highest: [u32; 2],
}

impl Progress {
    #[inline(always)]
    pub(super) fn new(z: usize) -> Self {
        // A short code's certainty wanders more, and it recovers from a stall more often.
        Self { ceiling: (2 * z * (z / 8).min(CEILING_MAX)) as u32, highest: [0; 2] }
    }

    /// Whether the sum is low, and has grown by a 32nd at most in two iterations. One iteration
    /// would not do, since with few message bits sent it grows only in every other.
    #[inline(always)]
    pub(super) fn has_stalled(&mut self, iteration: usize, certainty: u32) -> bool {
        let [earlier, last] = self.highest;
        let highest = last.max(certainty);
        self.highest = [last, highest];
        iteration > 2 && highest < self.ceiling && highest <= earlier + earlier / 32
    }
}

//! The buffers to place, and the bounds that they set on any layout.

use alloc::vec::Vec;
use core::ops::Range;

/// One buffer to place.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// When it holds data. A buffer that ends at `t` may share bytes with one that starts at `t`.
    pub live: Range<u64>,
    /// Its size.
    pub bytes: u64,
    /// Its offset must be a multiple of this, which is at least 1.
    pub align: u64,
}

impl Request {
    /// A buffer with no bytes or no lifetime is in nobody's way, and stays at offset 0.
    pub(super) fn occupies(&self) -> bool {
        self.bytes > 0 && !self.live.is_empty()
    }
}

/// The most bytes that are live at one time. No layout is smaller.
pub fn peak_live_bytes(requests: &[Request]) -> u64 {
    let mut changes: Vec<(u64, i128)> = requests
        .iter()
        .filter(|request| request.occupies())
        .flat_map(|r| [(r.live.start, i128::from(r.bytes)), (r.live.end, -i128::from(r.bytes))])
        .collect();
    changes.sort_unstable();
    let live = changes.iter().scan(0, |live, (_, change)| {
        *live += change;
        Some(*live)
    });
    u64::try_from(live.max().unwrap_or(0)).unwrap_or(u64::MAX)
}

pub(super) fn height(requests: &[Request], offsets: &[u64]) -> u64 {
    requests.iter().zip(offsets).map(|(request, offset)| offset + request.bytes).max().unwrap_or(0)
}

//! What every kind of source does.

use crate::daemon::allocations::count_allocations;
use crate::daemon::ring::Feed;
use crate::error::Result;

/// What a source reads at a time.
pub(super) const STAGING_BYTES: usize = 256 << 10;

/// Why a source stopped delivering, short of an error.
pub(in crate::daemon) enum Ending {
    /// It will never deliver again, or was told to stop.
    Finished,
    /// The other side left, and may come back.
    Disconnected,
}

pub(in crate::daemon) trait Source: Send {
    /// Opens the source and delivers its samples for as long as that works. Once open, it runs
    /// inside [`streaming`] and does not allocate.
    fn run(&mut self, feed: &mut Feed) -> Result<Ending>;
}

/// Runs the part of a source in which it is open, and counts what that allocates.
pub(super) fn streaming<T>(feed: &mut Feed, deliver: impl FnOnce(&mut Feed) -> T) -> T {
    feed.stats.source_open.set(true);
    let ending = count_allocations(|| deliver(feed));
    feed.stats.source_open.set(false);
    ending
}

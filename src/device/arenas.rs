//! What all the arenas on a device hold, and what it has left.

use super::Device;
use crate::board::Machine;
use crate::error::Result;
use crate::memory::{Region, Usage};

impl Device {
    /// One region of all that is bound to this processor. Its peak is that of everything that
    /// lasts, with the scratch of the largest run.
    ///
    /// ```
    /// use arenaphy::Device;
    /// use arenaphy::memory::Region;
    /// use arenaphy::ops::fft::Fft;
    ///
    /// let device = Device::cpu();
    /// let fft = Fft::new(1024).bind(&device)?;
    /// assert!(device.usage(Region::Host).allocated_bytes >= 8192);
    /// drop(fft);
    /// assert_eq!(device.usage(Region::Host).reserved_bytes, 0);
    /// assert!(device.peak_reserved_bytes(Region::Host) >= 8192);
    /// # Ok::<(), arenaphy::Error>(())
    /// ```
    pub fn usage(&self, region: Region) -> Usage {
        self.meter().usage(region)
    }

    /// The most that [`usage`](Self::usage) has had reserved.
    pub fn peak_reserved_bytes(&self, region: Region) -> u64 {
        self.meter().peak_reserved_bytes(region)
    }

    /// Starts both peaks again from what is held now. Each pipeline's ledger keeps its own.
    pub fn reset_peak_usage(&self) {
        self.meter().reset_peaks();
    }

    /// The bytes that are free, by the GPU's driver or else by the system. A GPU makes its context.
    pub fn free_bytes(&self) -> Result<u64> {
        #[cfg(feature = "cuda")]
        if let Some(context) = self.context()? {
            return Ok(context.memory_bytes()?.0);
        }
        Ok(Machine::here().free().map_or(0, |free| free.bytes))
    }
}

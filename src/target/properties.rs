//! What the driver says of a GPU.

use serde::Serialize;

use super::Gpu;

/// One GPU of this machine.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct GpuProperties {
    /// The `N` of `cuda:N`.
    pub ordinal: usize,
    /// The product's name.
    pub name: String,
    /// Major and minor.
    pub compute_capability: (u32, u32),
    /// Streaming multiprocessors.
    pub multiprocessors: usize,
    /// All of its memory; on an integrated GPU, the system's.
    pub memory_bytes: u64,
    /// Whether it shares the system's RAM, as a Jetson's does.
    pub integrated: bool,
    /// The newest CUDA that the driver runs: 12060 for 12.6.
    pub driver_version: u32,
}

impl GpuProperties {
    /// Whether its memory comes from the kernel's nvmap, as on every Jetson before Thor.
    pub fn uses_nvmap(&self) -> bool {
        self.integrated && self.compute_capability.0 < 10
    }

    pub(crate) fn gpu(&self) -> Gpu {
        let (major, minor) = self.compute_capability;
        Gpu {
            architecture: major * 10 + minor,
            multiprocessors: self.multiprocessors,
            integrated: self.integrated,
        }
    }
}

/// Prints 12060 as `12.6`.
pub struct CudaVersion(pub u32);

impl std::fmt::Display for CudaVersion {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}", self.0 / 1000, self.0 % 1000 / 10)
    }
}

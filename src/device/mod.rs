//! The processors that run a pipeline.

mod account;
mod choice;
pub(crate) mod cpu;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;
mod handle;
pub(crate) mod kernel;
mod peak;
mod properties;
pub(crate) mod system;
mod target;

pub(crate) use account::{Account, Share};
pub use choice::DeviceChoice;
pub use handle::{Device, Priority};
pub use peak::{Certainty, Peak};
#[cfg(any(feature = "cuda", feature = "cli"))]
pub(crate) use properties::CudaVersion;
pub use properties::GpuProperties;
pub use target::Target;
pub(crate) use target::{Gpu, Overheads, THREADS_MAX};

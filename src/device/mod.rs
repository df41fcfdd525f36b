//! The processors that run a pipeline.

mod arenas;
pub(crate) mod cpu;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;
mod event;
mod handle;
pub(crate) mod kernel;
mod libraries;
mod peak;

pub use event::DeviceEvent;
pub use handle::{Device, HeldContext, Priority};
pub use libraries::{CudaLibraries, CudaLibrary};
pub use peak::{Certainty, Peak};

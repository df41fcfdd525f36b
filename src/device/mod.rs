//! The processors that run a pipeline.

pub(crate) mod cpu;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;
mod handle;
pub(crate) mod kernel;
mod libraries;
mod peak;

pub use handle::{Device, HeldContext, Priority};
pub use libraries::{CudaLibraries, CudaLibrary};
pub use peak::{Certainty, Peak};

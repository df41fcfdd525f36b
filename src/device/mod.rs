//! The processors that run a pipeline.

pub(crate) mod cpu;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;
mod handle;
pub(crate) mod kernel;
mod peak;

pub use handle::{Device, Priority};
pub use peak::{Certainty, Peak};

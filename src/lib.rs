//! Radio samples to bits, inside a memory budget that is known before anything runs.

extern crate alloc;

pub mod board;
#[cfg(feature = "daemon")]
pub mod daemon;
pub mod device;
mod error;
#[cfg(feature = "io")]
pub mod io;
pub mod memory;
pub mod nr;
pub mod ops;
mod pipeline;
mod sample;
#[cfg(test)]
mod testing;
pub mod wifi;

pub use device::{Device, DeviceChoice, Target};
pub use error::{Error, Result};
pub use num_complex::Complex32;
pub use pipeline::{Plan, StageCost};
pub use sample::SampleFormat;

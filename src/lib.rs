//! Radio samples to bits, inside a memory budget that is known before anything runs.

extern crate alloc;

pub mod device;
mod error;
pub mod memory;
pub mod ops;
mod sample;

pub use error::{Error, Result};
pub use num_complex::Complex32;
pub use sample::SampleFormat;

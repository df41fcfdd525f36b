//! Radio samples to bits, inside a memory budget that is known before anything runs.

extern crate alloc;

pub mod board;
pub mod build;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
pub mod config;
#[cfg(feature = "cli")]
mod daemon;
pub mod device;
mod error;
#[cfg(test)]
mod fuzz;
mod hex;
#[cfg(feature = "io")]
pub mod io;
mod lock;
pub mod memory;
#[cfg(feature = "nn")]
pub mod nn;
pub mod nr;
pub mod ofdm;
pub mod ops;
mod pipeline;
#[cfg(feature = "cli")]
mod profile;
mod receiver;
mod resident;
mod sample;
#[cfg(feature = "io")]
pub mod sim;
#[cfg(test)]
mod testing;
mod typed_file;
pub mod wifi;

pub use config::Config;
pub use device::{Device, DeviceChoice, Target};
pub use error::{Error, Result};
pub use num_complex::Complex32;
pub use pipeline::{Plan, StageCost};
pub use receiver::{Element, Event, Latency, Receiver, ReceiverPlan, SharedBudget};
pub use sample::SampleFormat;

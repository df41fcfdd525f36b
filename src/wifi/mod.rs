//! An 802.11a/g/n/p receiver and transmitter.

#[allow(dead_code)]
mod config;
mod frame;

pub use config::Config;
pub use frame::{Format, Frame, Skipped};

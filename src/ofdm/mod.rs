//! MIMO-OFDM bursts: training from each stream in turn, then data from all streams together.
//!
//! Two programs share the arena. One runs a matched filter over a stretch of the stream; when the
//! host finds a burst in its output, the other decodes that burst.

mod burst;
mod config;
mod decode;
mod levels;
mod search;
mod stream;
mod table;
#[cfg(test)]
mod tests;
#[cfg(any(test, feature = "io"))]
mod transmitter;

pub use burst::Burst;
pub use config::{Config, Training};
#[cfg(any(test, feature = "io"))]
pub use transmitter::Transmitter;

//! An 802.11a/g/n/p receiver: legacy and HT-mixed frames in 20, 10 and 5 MHz channels.
//!
//! Give a [`Config`] to a [`Receiver`](crate::Receiver), which then yields a [`Frame`] for each
//! MPDU. Clause numbers in this module are those of IEEE 802.11-2020.

mod acquire;
mod config;
mod cuda;
mod deinterleave;
mod demodulate;
mod detect;
mod estimate;
mod finder;
mod frame;
mod header;
mod job;
mod mac;
mod mode;
mod mpdu;
mod plan;
mod planes;
mod radiotap;
mod report;
mod scrambler;
mod search;
mod signal;
mod smoothing;
mod spectra;
mod stream;
mod subcarriers;
mod sync;
mod table;
#[cfg(test)]
mod tests;
mod track;
#[cfg(any(test, feature = "io"))]
mod traffic;
#[cfg(any(test, feature = "io"))]
mod transmit;

pub use config::Config;
pub use frame::{Format, Frame, Skipped};
pub(crate) use stream::FrameStream;
#[cfg(any(test, feature = "io"))]
pub use {
    mode::Mode,
    traffic::{Traffic, Transmission},
};

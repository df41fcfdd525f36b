//! Simulated radio channels, for test recordings.

mod air;

pub(crate) use air::{Air, Channel, gaussian};

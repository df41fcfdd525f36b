//! Simulated channels, and error rates over them.

mod channel;
mod random;

#[cfg(any(test, feature = "cli"))]
pub(crate) use channel::{Air, Ends};
pub use channel::{BoundChannels, Channel, Channels, Model, Profile};

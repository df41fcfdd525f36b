//! The 5G NR uplink (PUSCH).

mod allocation;
mod block;
mod config;
mod dmrs;
mod grant;
mod grant_error;
mod low_papr;
mod mcs;
mod transport;

pub use block::Block;
pub use config::{Config, Domain, Limits};
pub use grant::{Dmrs, Grant, Hopping, Mapping, Ports};
pub use grant_error::GrantError;

/// OFDM symbols in a slot.
const SYMBOLS: usize = 14;
/// The widest carrier of TS 38.211.
const PRBS_MAX: usize = 275;

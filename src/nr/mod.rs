//! The 5G NR uplink (PUSCH): from antenna samples to checked transport blocks.
//!
//! ```
//! use arenaphy::nr::{self, Grant};
//! use arenaphy::{Config, Device, Event, Receiver};
//!
//! let mut carrier = nr::Config::new(30, 24);
//! carrier.limits.users = Some(2);
//! let mut receiver = Receiver::new(&Config::from(carrier), &Device::cpu())?;
//!
//! receiver.schedule(0, &Grant::new(0x4601, 1, 0..10, 9))?;
//! receiver.schedule(0, &Grant::new(0x4602, 1, 10..24, 16))?;
//! assert!(receiver.schedule(0, &Grant::new(0x4603, 1, 20..24, 4)).is_err());
//!
//! // One slot of silence, as cf32.
//! receiver.push(&[0u8; 7680 * 8])?;
//! while let Some(Event::Block(block)) = receiver.wait()? {
//!     assert!(!block.crc_ok);
//! }
//! # Ok::<(), arenaphy::Error>(())
//! ```

mod allocation;
mod basis;
mod block;
mod capacity;
mod carrier;
mod centre;
mod clock;
mod config;
mod cpu;
mod cuda;
#[cfg(feature = "io")]
mod cuda_transmitter;
mod cutter;
mod dmrs;
mod front_end;
mod grant;
mod grant_error;
mod low_papr;
mod mac_nr;
mod mcs;
mod missed;
#[cfg(feature = "nn")]
mod neural;
mod plan;
mod probes;
mod records;
mod schedule;
mod segment;
mod slot;
mod stages;
mod stream;
mod table;
#[cfg(test)]
mod tests;
#[cfg(any(test, feature = "io"))]
mod transmitter;
mod transport;
mod unit;

pub use block::Block;
pub use config::{Config, Domain, Limits};
pub use grant::{Dmrs, Grant, Hopping, Mapping, Ports};
pub use grant_error::GrantError;
#[cfg(feature = "nn")]
pub use neural::{ModelTable, Otherwise};
pub use schedule::ScheduledGrant;
pub(crate) use stream::SlotStream;
#[cfg(any(test, feature = "io"))]
pub use transmitter::{Sent, Transmitter};
#[cfg(feature = "io")]
pub(crate) use {cuda_transmitter::CudaTransmitter, plan::plan};

/// OFDM symbols in a slot.
const SYMBOLS: usize = 14;
/// The widest carrier of TS 38.211.
const PRBS_MAX: usize = 275;
const ANTENNAS_MAX: usize = 16;
/// On one resource element, over all users.
const LAYERS_MAX: usize = 8;
/// In one slot.
const USERS_MAX: usize = 64;

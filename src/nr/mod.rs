//! The 5G NR uplink: from antenna samples to checked transport blocks, control information,
//! preambles and sounded channels. [`downlink`] finds cells.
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

mod carrier;
pub mod downlink;
mod grant_error;
mod math;
#[cfg(feature = "nn")]
mod neural;
mod shared_channel;
#[cfg(test)]
mod tests;
mod uplink;

pub use grant_error::GrantError;
#[cfg(all(feature = "nn", feature = "io"))]
pub(crate) use neural::Response;
#[cfg(feature = "nn")]
pub use neural::{
    Example, ExampleArray, ExampleValues, LearnTable, Learning, ModelInput, ModelOutput,
    ModelTable, Otherwise, Product,
};
pub use uplink::any_grant::AnyGrant;
pub use uplink::block::Block;
pub use uplink::config::{Config, Domain, Limits};
pub use uplink::grant::{Dmrs, Grant, Hopping, Mapping, Ports, Ptrs};
pub use uplink::grant_line::ScheduledGrant;
pub use uplink::prach::grant::{PrachFormat, PrachGrant, RestrictedSet};
pub use uplink::prach::result::Preamble;
pub use uplink::pucch::grant::{PucchDmrs, PucchGrant};
#[cfg(any(test, feature = "io"))]
pub use uplink::sent::SentControl;
pub use uplink::srs::grant::SrsGrant;
pub use uplink::srs::result::Srs;
pub(crate) use uplink::stream::SlotStream;
pub use uplink::timing::Timing;
#[cfg(feature = "io")]
pub(crate) use uplink::timing::landmarks::{Hop, Landmarks, Patch};
pub use uplink::timing::pattern::SlotPattern;
#[cfg(any(test, feature = "io"))]
pub use uplink::transmitter::{Sent, Transmitter};
pub use uplink::uci::bits::Bits;
pub use uplink::uci::result::Uci;
pub use uplink::uci::sizes::{Hundredths, PucchUci, PuschUci};
pub(crate) use uplink::unit::UplinkResult;
#[cfg(feature = "io")]
pub(crate) use uplink::{cuda_transmitter::CudaTransmitter, plan::plan};

/// OFDM symbols in a slot.
pub(crate) const SYMBOLS: usize = 14;
/// The widest carrier of TS 38.211.
const PRBS_MAX: usize = 275;
const ANTENNAS_MAX: usize = 16;
/// On one resource element, over all users.
const LAYERS_MAX: usize = 8;
/// In one slot.
const USERS_MAX: usize = 64;

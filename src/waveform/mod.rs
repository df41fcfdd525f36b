//! What the waveforms of a [`Config`](crate::Config) have in common, so that a program can treat
//! them alike. For a waveform of your own, see [`stream`](crate::stream).
//!
//! ```
//! let config: arenaphy::Config = "[wifi]\nbandwidth_mhz = 10".parse()?;
//! let waveform = config.waveform()?;
//! assert_eq!(waveform.name(), "wifi");
//! assert_eq!(waveform.band()?.map(|band| band.sample_rate), Some(10e6));
//! # Ok::<(), arenaphy::Error>(())
//! ```

mod built_in;
mod report;
mod table;

pub(crate) use built_in::{BuiltIn, Room, Start, WaveformStream};
pub(crate) use report::{PacketHeader, Report};
pub use table::{Arrays, Band, Batching, Checklist, Setting, Signal, Table, Workload};

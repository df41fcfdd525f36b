//! A sink's checked settings.

use std::path::Path;

use arenaphy::Config;
use arenaphy::config::serve::{self, SinkFormat};
use arenaphy::io::Link;
use arenaphy::memory::ByteSize;

use super::target::{Content, Destination};
use crate::error::{Result, ensure, invalid};

/// The hex of the largest 5G transport block fits with room to spare. Only a burst can be larger.
const RECORD_BYTES_MIN: usize = 512 << 10;
/// More than all the fields of a JSON line but its payload.
const FIELDS_BYTES: usize = 4 << 10;
const RING_DEFAULT: ByteSize = ByteSize::mib(4);

/// An upper limit on one result of this receiver, in any format.
pub(in crate::daemon) fn record_bytes(config: &Config) -> usize {
    let payload_bytes = config.waveform().ok().and_then(|it| it.payload_bytes_max()).unwrap_or(0);
    (2 * payload_bytes + FIELDS_BYTES).max(RECORD_BYTES_MIN)
}

#[derive(Clone, Debug, PartialEq)]
pub(in crate::daemon) struct SinkPlan {
    pub content: Content,
    pub destination: Destination,
    pub(super) record_bytes: usize,
    pub(super) ring_bytes: u64,
}

impl SinkPlan {
    pub fn new(settings: &serve::Sink, config: &Config) -> Result<Self> {
        let destination = match (&settings.path, settings.udp) {
            (Some(_), Some(_)) => return Err(invalid!("a sink has `path` or `udp`, not both")),
            (Some(path), _) if path != Path::new("-") => Destination::Path(path.clone()),
            (_, Some(address)) => Destination::Udp(address.0),
            _ => Destination::StandardOutput,
        };
        let content = match settings.format {
            SinkFormat::Json => Content::Lines,
            SinkFormat::Payload => Content::Bytes,
            SinkFormat::Pcap => {
                ensure!(settings.udp.is_none(), "a pcap sink needs a `path`, not `udp`");
                Content::Packets(Link::of(config)?)
            }
        };
        let record_bytes = record_bytes(config);
        let least = ByteSize::mib((2 * record_bytes as u64).div_ceil(1 << 20));
        let ring = settings.buffer.unwrap_or(RING_DEFAULT.max(least));
        ensure!(ring >= least, "a sink's buffer is {ring}: it needs {least} or more");
        Ok(Self { content, destination, record_bytes, ring_bytes: ring.bytes() })
    }

    pub fn bytes(&self) -> u64 {
        self.ring_bytes.saturating_add(self.record_bytes as u64)
    }

    /// Whether one writer can serve both plans, which then differ in the ring's size at most.
    pub(super) fn shares_writer_with(&self, other: &Self) -> bool {
        *self == Self { ring_bytes: self.ring_bytes, ..other.clone() }
    }
}

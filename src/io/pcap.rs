//! Packet captures that Wireshark opens.

use std::path::Path;
use std::time::Duration;

use super::OutputFile;
use crate::config::Waveform;
use crate::error::{Result, invalid};
use crate::{Config, Event, nr, wifi};

/// Wireshark's own limit, and more than the largest 5G transport block.
const SNAP_BYTES: u32 = 256 << 10;

/// What the packets of a capture are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// 802.11 frames behind a radiotap header.
    Radiotap = 127,
    /// Wireshark's exported PDUs, which carry MAC-NR.
    ExportedPdu = 252,
}

impl Link {
    /// The kind for a config's waveform, if that has packets.
    pub fn of(config: &Config) -> Result<Self> {
        match config.waveform()? {
            Waveform::Nr(_) => Ok(Self::ExportedPdu),
            Waveform::Wifi(_) => Ok(Self::Radiotap),
            _ => Err(invalid!("pcap needs [nr] or [wifi]: only they have packets")),
        }
    }

    /// The start of a capture with nanosecond times.
    pub fn file_header(self) -> [u8; 24] {
        bytemuck::cast([0xa1b2_3c4d, 4 << 16 | 2, 0, 0, SNAP_BYTES, self as u32].map(u32::to_le))
    }
}

/// What precedes a packet of `bytes` in a capture.
pub fn record_header(time: Duration, bytes: usize) -> [u8; 16] {
    bytemuck::cast(
        [time.as_secs() as u32, time.subsec_nanos(), bytes as u32, bytes as u32].map(u32::to_le),
    )
}

/// What goes before the event's payload in a capture, unless it does not belong in one.
pub fn packet_header(event: &Event<'_>) -> Option<heapless::Vec<u8, 48>> {
    match event {
        Event::Burst(_) => None,
        #[cfg(feature = "nn")]
        Event::Window(_) | Event::Fault(_) => None,
        Event::Frame(frame) => Some(frame.radiotap()),
        // MAC-NR framing cannot mark a bad CRC, so such a block would be dissected as if it were good.
        Event::Block(block) => block.crc_ok.then(|| mac_nr_header(block)),
    }
}

fn mac_nr_header(block: &nr::Block<'_>) -> heapless::Vec<u8, 48> {
    const TDD_UPLINK_C_RNTI: [u8; 3] = [2, 0, 3];
    let [rnti, frame, slot] = [block.rnti, block.frame, block.slot_in_frame].map(u16::to_be_bytes);
    let parts: [&[u8]; 8] = [
        // Naming the dissector, where others fake a UDP header, lifts the limit of 64 KiB.
        b"\x00\x0d\x00\x0cmac_nr_udp\0\0\0\0\0\0",
        b"mac-nr",
        &TDD_UPLINK_C_RNTI,
        &[0x02, rnti[0], rnti[1]],
        // The UE identifier, by which Wireshark keeps users' RLC state apart.
        &[0x03, rnti[0], rnti[1]],
        &[0x06, block.harq_process.unwrap_or(0)],
        &[0x07, frame[0], frame[1], slot[0], slot[1]],
        &[0x01],
    ];
    parts.into_iter().flatten().copied().collect()
}

/// Writes a capture whose times count from the first sample. It does not allocate after `create`.
pub struct PcapWriter {
    file: OutputFile,
    /// Of a Wi-Fi receiver's input.
    sample_rate: f64,
}

impl PcapWriter {
    /// Starts a capture of what a receiver of `config` finds.
    pub fn create(path: &Path, config: &Config) -> Result<Self> {
        let link = Link::of(config)?;
        let mut file = OutputFile::create(path)?;
        file.write(&link.file_header())?;
        let native = config.wifi.as_ref().map_or(1.0, wifi::Config::sample_rate);
        Ok(Self { file, sample_rate: config.input.sample_rate.unwrap_or(native) })
    }

    /// Adds the event, if it is a packet.
    pub fn append(&mut self, event: &Event<'_>) -> Result<()> {
        let Some(header) = packet_header(event) else { return Ok(()) };
        let seconds = match event {
            Event::Block(block) => block.seconds,
            Event::Frame(frame) => frame.sample as f64 / self.sample_rate,
            _ => 0.0,
        };
        let time = Duration::try_from_secs_f64(seconds).unwrap_or_default();
        self.file.write(&record_header(time, header.len() + event.payload().len()))?;
        self.file.write(&header)?;
        self.file.write(event.payload())?;
        self.file.flush_if_live()
    }

    /// Gives the file to be finished.
    pub fn close(self) -> OutputFile {
        self.file
    }
}

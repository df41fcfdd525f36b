//! Packet captures that Wireshark opens.

use std::path::Path;
use std::time::Duration;

use super::OutputFile;
use crate::config::Waveform;
use crate::error::{Result, invalid};
use crate::{Config, Event};

/// Wireshark's own limit, and more than the largest 5G transport block.
const SNAP_BYTES: u32 = 256 << 10;

/// What the packets of a capture are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Link {
    /// 802.11 frames behind a radiotap header.
    Radiotap = 127,
    /// Wireshark's exported PDUs, which carry MAC-NR.
    ExportedPdu = 252,
}

impl Link {
    pub(crate) fn of(config: &Config) -> Result<Self> {
        match config.waveform()? {
            Waveform::Nr(_) => Ok(Self::ExportedPdu),
            Waveform::Wifi(_) => Ok(Self::Radiotap),
            Waveform::Ofdm(_) => Err(invalid!("pcap needs [nr] or [wifi]: [ofdm] has no packets")),
        }
    }

    /// The start of a capture with nanosecond times.
    pub(crate) fn file_header(self) -> [u8; 24] {
        bytemuck::cast([0xa1b2_3c4d, 4 << 16 | 2, 0, 0, SNAP_BYTES, self as u32].map(u32::to_le))
    }
}

/// What precedes a packet of `bytes` in a capture.
pub(crate) fn record_header(time: Duration, bytes: usize) -> [u8; 16] {
    bytemuck::cast(
        [time.as_secs() as u32, time.subsec_nanos(), bytes as u32, bytes as u32].map(u32::to_le),
    )
}

/// What goes before the event's payload in a capture, unless it does not belong in one.
pub(crate) fn packet_header(event: &Event<'_>) -> Option<heapless::Vec<u8, 48>> {
    match event {
        Event::Burst(_) => None,
        Event::Frame(frame) => Some(frame.radiotap()),
        Event::Block(block) => block.crc_ok.then(|| {
            let (harq_process, slot) = (block.harq_process.unwrap_or(0), block.slot_in_frame);
            MacNr { rnti: block.rnti, harq_process, frame: block.frame, slot }.header()
        }),
    }
}

/// What Wireshark is told about one uplink transport block.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MacNr {
    pub rnti: u16,
    pub harq_process: u8,
    /// The system frame number, below 1024.
    pub frame: u16,
    /// The slot within the frame.
    pub slot: u16,
}

impl MacNr {
    /// What goes before the block's payload in a packet of [`Link::ExportedPdu`].
    pub(crate) fn header(self) -> heapless::Vec<u8, 48> {
        const TDD_UPLINK_C_RNTI: [u8; 3] = [2, 0, 3];
        let (rnti, frame, slot) =
            (self.rnti.to_be_bytes(), self.frame.to_be_bytes(), self.slot.to_be_bytes());
        let parts: [&[u8]; 8] = [
            // Naming the dissector, where others fake a UDP header, lifts the limit of 64 KiB.
            b"\x00\x0d\x00\x0cmac_nr_udp\0\0\0\0\0\0",
            b"mac-nr",
            &TDD_UPLINK_C_RNTI,
            &[0x02, rnti[0], rnti[1]],
            // The UE identifier, by which Wireshark keeps users' RLC state apart.
            &[0x03, rnti[0], rnti[1]],
            &[0x06, self.harq_process],
            &[0x07, frame[0], frame[1], slot[0], slot[1]],
            &[0x01],
        ];
        parts.into_iter().flatten().copied().collect()
    }
}

/// Writes a capture file. It does not allocate after `create`.
pub(crate) struct PcapWriter {
    file: OutputFile,
}

impl PcapWriter {
    pub(crate) fn create(path: &Path, link: Link) -> Result<Self> {
        let mut file = OutputFile::create(path)?;
        file.write(&link.file_header())?;
        Ok(Self { file })
    }

    /// Adds one packet: a radiotap or [`MacNr`] header, then the payload.
    pub(crate) fn append(&mut self, time: Duration, header: &[u8], payload: &[u8]) -> Result<()> {
        self.file.write(&record_header(time, header.len() + payload.len()))?;
        self.file.write(header)?;
        self.file.write(payload)?;
        self.file.flush_if_live()
    }

    pub(crate) fn finish(self) -> Result<()> {
        self.file.finish()
    }
}

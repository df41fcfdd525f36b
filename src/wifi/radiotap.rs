//! A frame's radiotap header.

use super::frame::{Format, Frame};
use crate::waveform::PacketHeader;

/// The link type of 802.11 frames behind a radiotap header.
pub(super) const RADIOTAP: u32 = 127;

/// Radiotap's fields, by their bits.
const FLAGS: u32 = 1;
const RATE: u32 = 2;
const SIGNAL_DB: u32 = 12;
const NOISE_DB: u32 = 13;
const MCS: u32 = 19;
const AMPDU: u32 = 20;

impl Frame<'_> {
    /// What precedes the payload in a packet capture.
    pub(super) fn radiotap(&self) -> PacketHeader {
        let mut header = heapless::Vec::from_array([0; 8]);
        let mut present = 0u32;
        let mut add = |field: u32, alignment: usize, bytes: &[u8]| {
            present |= 1 << field;
            header.extend(std::iter::repeat_n(0, header.len().wrapping_neg() % alignment));
            header.extend(bytes.iter().copied());
        };
        // The FCS is attached, and may be wrong.
        add(FLAGS, 1, &[if self.fcs_ok { 0x10 } else { 0x50 }]);
        if self.format == Format::Legacy {
            add(RATE, 1, &[(2.0 * self.rate_mbps).round() as u8]);
        }
        // An SDR knows no absolute level, so the noise is the reference.
        add(SIGNAL_DB, 1, &[self.snr_db.round() as u8]);
        add(NOISE_DB, 1, &[0]);
        if let Format::Ht { mcs, short_gi } = self.format {
            // Known: the width, the MCS, the guard interval, the format, the code and STBC.
            add(MCS, 1, &[0x3f, u8::from(short_gi) << 2, mcs]);
        }
        if self.aggregated {
            add(AMPDU, 4, &u64::from(self.sample as u32).to_le_bytes());
        }
        header[2] = header.len() as u8;
        header[4..8].copy_from_slice(&present.to_le_bytes());
        header
    }
}

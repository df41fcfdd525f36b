//! A frame as a line of text, as JSON and as a radiotap header.

use std::fmt::{self, Write};

use serde::{Serialize, Serializer};

use super::frame::{Format, Frame};
use super::mac::Mac;
use super::mpdu::FCS_BYTES;

impl fmt::Display for Frame<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rate = heapless::String::<16>::new();
        match self.format {
            Format::Legacy => write!(rate, "{} Mb/s", self.rate_mbps)?,
            Format::Ht { mcs, short_gi } => {
                write!(rate, "MCS {mcs}{}", if short_gi { " SGI" } else { "" })?
            }
        }
        let (sample, bytes, snr, cfo) =
            (self.sample, self.payload.len(), self.snr_db, self.cfo_hz * 1e-3);
        write!(f, "{sample:>10}  {rate:<10} {bytes:>5} B  {snr:4.1} dB {cfo:+6.1} kHz  ")?;
        match self.payload.split_last_chunk::<FCS_BYTES>() {
            Some((body, _)) if self.fcs_ok => Mac(body).fmt(f),
            _ => f.write_str("bad FCS"),
        }
    }
}

#[derive(Serialize)]
struct Json<'a> {
    sample: u64,
    format: &'static str,
    rate_mbps: f32,
    #[serde(skip_serializing_if = "Option::is_none")]
    mcs: Option<u8>,
    short_gi: bool,
    aggregated: bool,
    snr_db: f32,
    cfo_hz: f32,
    fcs_ok: bool,
    bytes: usize,
    #[serde(serialize_with = "crate::hex::serialize")]
    payload: &'a [u8],
}

impl Serialize for Frame<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { sample, rate_mbps, aggregated, fcs_ok, payload, .. } = *self;
        let (format, mcs, short_gi) = match self.format {
            Format::Legacy => ("legacy", None, false),
            Format::Ht { mcs, short_gi } => ("ht", Some(mcs), short_gi),
        };
        let (snr_db, cfo_hz) = ((self.snr_db * 10.0).round() / 10.0, self.cfo_hz.round());
        let bytes = payload.len();
        Json {
            sample,
            format,
            rate_mbps,
            mcs,
            short_gi,
            aggregated,
            snr_db,
            cfo_hz,
            fcs_ok,
            bytes,
            payload,
        }
        .serialize(serializer)
    }
}

/// Radiotap's fields, by their bits.
const FLAGS: u32 = 1;
const RATE: u32 = 2;
const SIGNAL_DB: u32 = 12;
const NOISE_DB: u32 = 13;
const MCS: u32 = 19;
const AMPDU: u32 = 20;

impl Frame<'_> {
    /// What precedes the payload in a pcap file of link type 127.
    #[cfg_attr(not(feature = "io"), allow(dead_code))]
    pub(crate) fn radiotap(&self) -> heapless::Vec<u8, 48> {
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

//! As much of the MAC header as the listing shows (9.2 and 9.3).

use std::fmt;

const MANAGEMENT: [&str; 16] = [
    "association request",
    "association response",
    "reassociation request",
    "reassociation response",
    "probe request",
    "probe response",
    "timing advertisement",
    "management",
    "beacon",
    "ATIM",
    "disassociation",
    "authentication",
    "deauthentication",
    "action",
    "action, no ack",
    "management",
];
const PROTECTED: u8 = 0x40;
/// In a management frame: an HT Control field follows the header.
const ORDER: u8 = 0x80;

/// An MPDU without its FCS. Prints as its type, its addresses and any SSID.
pub(super) struct Mac<'a>(pub &'a [u8]);

impl Mac<'_> {
    /// The name, and how many addresses follow the duration.
    fn kind(control: u8) -> (&'static str, usize) {
        match (control & 3, control >> 2 & 3, control >> 4) {
            (0, 0, subtype) => (MANAGEMENT[usize::from(subtype)], 2),
            (0, 1, 2) => ("trigger", 2),
            (0, 1, 4) => ("beamforming report poll", 2),
            (0, 1, 5) => ("NDP announcement", 2),
            (0, 1, 8) => ("block ack request", 2),
            (0, 1, 9) => ("block ack", 2),
            (0, 1, 10) => ("PS-poll", 2),
            (0, 1, 11) => ("RTS", 2),
            (0, 1, 12) => ("CTS", 1),
            (0, 1, 13) => ("ack", 1),
            (0, 1, 14 | 15) => ("CF-end", 2),
            (0, 1, _) => ("control", 1),
            (0, 2, 4) => ("null", 2),
            (0, 2, 12) => ("QoS null", 2),
            (0, 2, 8..) => ("QoS data", 2),
            (0, 2, _) => ("data", 2),
            _ => ("unknown type", 0),
        }
    }

    fn ssid(&self) -> Option<&[u8]> {
        let &[control, flags] = self.0.first_chunk().filter(|[_, flags]| flags & PROTECTED == 0)?;
        let fixed_fields = match control {
            0x00 => 4,
            0x20 => 10,
            0x40 => 0,
            0x50 | 0x80 => 12,
            _ => return None,
        };
        let header = if flags & ORDER == 0 { 24 } else { 28 };
        match self.0.get(header + fixed_fields..)? {
            [0, len, rest @ ..] => rest.get(..usize::from(*len)),
            _ => None,
        }
    }
}

impl fmt::Display for Mac<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, addresses) = Self::kind(self.0.first().copied().unwrap_or(u8::MAX));
        f.write_str(name)?;
        for (label, at) in [("from", 10), ("to", 4)].into_iter().skip(2 - addresses) {
            if let Some(&[a, b, c, d, e, g]) = self.0.get(at..at + 6) {
                write!(f, " {label} {a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}:{g:02x}")?;
            }
        }
        // An SSID is any bytes that a stranger chose, so only printable ASCII reaches the terminal.
        self.ssid().map_or(Ok(()), |ssid| write!(f, " SSID \"{}\"", ssid.escape_ascii()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hostile_ssid_is_escaped_and_a_cut_frame_still_prints() {
        let ssid = b"a\"\x1b[2J\n\xc2\x9b";
        let beacon =
            [&[0x80, 0, 0, 0][..], &[0xff; 6], &[2; 12], &[0; 14], &[0, ssid.len() as u8], ssid]
                .concat();
        assert_eq!(
            Mac(&beacon).to_string(),
            r#"beacon from 02:02:02:02:02:02 to ff:ff:ff:ff:ff:ff SSID "a\"\x1b[2J\n\xc2\x9b""#
        );
        assert!((0..beacon.len()).all(|len| !Mac(&beacon[..len]).to_string().contains("SSID")));
        assert_eq!(Mac(&[0xd4, 0, 0, 0, 1, 2, 3, 4, 5, 6]).to_string(), "ack to 01:02:03:04:05:06");
    }
}

//! The frame check sequence, and A-MPDU delimiters (9.7).

use std::ops::Range;

use super::signal::crc8;

pub(super) const FCS_BYTES: usize = 4;
const DELIMITER_BYTES: usize = 4;

pub(super) fn fcs_ok(mpdu: &[u8]) -> bool {
    // Four zero bytes are the FCS of nothing, and are no frame.
    mpdu.split_last_chunk::<FCS_BYTES>()
        .is_some_and(|(body, fcs)| !body.is_empty() && crc32fast::hash(body).to_le_bytes() == *fcs)
}

#[cfg(any(test, feature = "io"))]
pub(super) fn append_fcs(body: &mut Vec<u8>) {
    body.extend(crc32fast::hash(body).to_le_bytes());
}

fn delimiter(field: u16) -> [u8; DELIMITER_BYTES] {
    let [low, high] = field.to_le_bytes();
    [low, high, crc8(field.into(), 16), b'N']
}

#[cfg(any(test, feature = "io"))]
pub(super) fn append_subframe(psdu: &mut Vec<u8>, mpdu: &[u8]) {
    psdu.resize(psdu.len().next_multiple_of(DELIMITER_BYTES), 0);
    psdu.extend(delimiter((mpdu.len() as u16) << 4));
    psdu.extend(mpdu);
}

/// The first whole MPDU at or after `from`. A damaged delimiter costs only its own MPDU.
pub(super) fn next_subframe(psdu: &[u8], from: usize) -> Option<Range<usize>> {
    (from.next_multiple_of(DELIMITER_BYTES)..psdu.len()).step_by(DELIMITER_BYTES).find_map(|at| {
        let found: &[u8; DELIMITER_BYTES] = psdu[at..].first_chunk()?;
        let field = u16::from_le_bytes([found[0], found[1]]);
        let mpdu = at + DELIMITER_BYTES..at + DELIMITER_BYTES + usize::from(field >> 4);
        let valid = found[3] == b'N' && *found == delimiter(field);
        (valid && !mpdu.is_empty() && mpdu.end <= psdu.len()).then_some(mpdu)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_delimiter_costs_one_subframe() {
        let mut psdu = Vec::new();
        for mpdu in [&[1; 21][..], &[], &[2; 30], &[3; 17]] {
            append_subframe(&mut psdu, mpdu);
        }
        assert_eq!(psdu[28..32], [0, 0, 0x14, 0x4e], "the well-known padding delimiter");
        psdu[33] ^= 1;
        assert_eq!(next_subframe(&psdu, 0), Some(4..25));
        assert_eq!(next_subframe(&psdu, 25), Some(72..89));
        assert_eq!(next_subframe(&psdu[..88], 25), None);
    }
}

//! The header that GNU Radio's ZeroMQ sinks put before the samples when they pass tags.

use std::io::{self, ErrorKind, Read};

/// With the version.
pub(super) const MAGIC: [u8; 3] = [0xf0, 0x5f, 1];
/// The most serialised values in one header. Nesting needs no limit, as nothing recurses.
const VALUES_MAX: u64 = 1 << 20;

/// Reads the header with all its tags, and returns the index of the message's first item.
pub(super) fn read_header(message: &mut impl Read) -> io::Result<u64> {
    if take(message)? != MAGIC {
        return Err(ErrorKind::InvalidData.into());
    }
    let index = u64::from_le_bytes(take(message)?);
    let mut allowance = VALUES_MAX;
    for _ in 0..u64::from_le_bytes(take(message)?) {
        take::<8>(message)?;
        // A tag is its key, its value and its source.
        let mut pending = 3;
        while pending > 0 {
            allowance = allowance.checked_sub(1).ok_or(ErrorKind::InvalidData)?;
            pending += skip_value(message)?;
            pending -= 1;
        }
    }
    Ok(index)
}

/// Skips one value up to its members, and returns how many of those follow.
fn skip_value(message: &mut impl Read) -> io::Result<u64> {
    const ELEMENT_BYTES: [u64; 12] = [1, 1, 2, 2, 4, 4, 8, 8, 4, 8, 8, 16];
    let bytes = match take(message)? {
        [0x00 | 0x01 | 0x06] => 0,
        [0x02] => u16::from_be_bytes(take(message)?).into(),
        [0x03] => 4,
        [0x04 | 0x0b | 0x0d] => 8,
        [0x05] => 16,
        [0x07 | 0x09] => return Ok(2),
        [0x08 | 0x0c] => return Ok(u32::from_be_bytes(take(message)?).into()),
        [0x0a] => {
            let [element, count @ .., pad] = take::<6>(message)?;
            let element = ELEMENT_BYTES.get(usize::from(element)).ok_or(ErrorKind::InvalidData)?;
            u64::from(pad) + element * u64::from(u32::from_be_bytes(count))
        }
        _ => return Err(ErrorKind::InvalidData.into()),
    };
    if io::copy(&mut message.take(bytes), &mut io::sink())? < bytes {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    Ok(0)
}

fn take<const N: usize>(message: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    message.read_exact(&mut bytes).map(|()| bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_tags_are_walked_and_cut_ones_refused() {
        let parts: [&[u8]; 7] = [
            b"\xf0\x5f\x01\x2a\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0",
            &[0; 8],
            b"\x02\0\x07rx_time",
            b"\x0c\0\0\0\x02\x03\0\0\0\x09",
            b"\x07\x06\x0a\x03\0\0\0\x02\x01\0abcd",
            b"\x01",
            b"samples",
        ];
        let message = parts.concat();
        let mut rest = &message[..];
        assert_eq!(read_header(&mut rest).unwrap(), 42);
        assert_eq!(rest, b"samples");
        assert!((0..message.len() - 7).all(|len| read_header(&mut &message[..len]).is_err()));
    }
}

//! Payloads as lower-case hex, without allocating.

use std::fmt;

/// Prints, and serialises, as one string.
pub(crate) struct Hex<'a>(pub &'a [u8]);

impl fmt::Display for Hex<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digit = |nibble: u8| nibble.wrapping_add(if nibble < 10 { b'0' } else { b'a' - 10 });
        let mut text = [[0; 2]; 512];
        self.0.chunks(text.len()).try_for_each(|chunk| {
            for (pair, byte) in text.iter_mut().zip(chunk) {
                *pair = [digit(byte >> 4), digit(byte & 15)];
            }
            f.write_str(str::from_utf8(text[..chunk.len()].as_flattened()).map_err(|_| fmt::Error)?)
        })
    }
}

/// For `#[serde(serialize_with = "crate::text::hex::serialize")]`.
pub(crate) fn serialize<S: serde::Serializer>(bytes: &[u8], out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(&Hex(bytes))
}

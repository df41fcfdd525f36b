//! The transmitter's side: from a payload to scrambled bits.

use super::Block;
use crate::error::{Result, ensure, invalid};
use crate::ops::crc::Crc;
use crate::ops::ldpc::{PUNCTURED_COLUMNS, encode_in_place};
use crate::ops::scramble::Gold;

/// The scrambled bits of `block`, one a byte. `payload` is packed most significant bit first.
pub(crate) fn encode(block: &Block, payload: &[u8]) -> Result<Vec<u8>> {
    let segments = block.segments().map_err(|reason| invalid!("{reason}"))?;
    ensure!(
        payload.len() * 8 == block.bits,
        "the payload has {} bits, but the grant carries {}",
        payload.len() * 8,
        block.bits
    );
    let mut checked = payload.to_vec();
    segments.crc.append(&mut checked);

    let code = segments.code;
    let mut codeword = vec![0; code.codeword_bits()];
    let mut sent = vec![0; block.coded_bits];
    for (index, share) in checked.chunks(segments.share_bytes).enumerate() {
        let mut message = share.to_vec();
        if segments.count > 1 {
            Crc::B24.append(&mut message);
        }
        for (bits, byte) in codeword.chunks_exact_mut(8).zip(message) {
            bits.iter_mut().enumerate().for_each(|(n, bit)| *bit = (byte >> (7 - n)) & 1);
        }
        encode_in_place(code, &mut codeword);
        let sendable = &codeword[PUNCTURED_COLUMNS * code.lifting()..];
        segments.ring.select(sendable, block.bits_per_symbol, &mut sent[segments.coded(index)]);
    }
    Gold::new(block.c_init()).scramble(&mut sent);
    Ok(sent)
}

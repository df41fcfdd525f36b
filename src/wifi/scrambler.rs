//! The data scrambler, x⁷ + x⁴ + 1 (17.3.5.5).

const PERIOD: usize = 127;

/// The next bit of the sequence. The state holds the last seven, the newest lowest.
pub(super) const fn step(state: &mut u8) -> u8 {
    let bit = (*state >> 6 ^ *state >> 3) & 1;
    *state = (*state << 1 | bit) & 0x7f;
    bit
}

/// The sequence as bytes, first bit lowest, twice over. Each of its 127 phases starts some byte.
const BYTES: [u8; 2 * PERIOD] = {
    let (mut bytes, mut state, mut index) = ([0; 2 * PERIOD], 0x7f, 0);
    while index < 8 * bytes.len() {
        bytes[index / 8] |= step(&mut state) << (index % 8);
        index += 1;
    }
    bytes
};

/// Adds the sequence whose first seven bits are those of `first`. There is none for zero.
pub(super) fn scramble(bytes: &mut [u8], first: u8) {
    let Some(start) = BYTES[..PERIOD].iter().position(|byte| (byte ^ first) & 0x7f == 0) else {
        return;
    };
    for chunk in bytes.chunks_mut(PERIOD) {
        chunk.iter_mut().zip(&BYTES[start..]).for_each(|(byte, mask)| *byte ^= mask);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn gives_the_sequence_that_the_standard_prints() {
        let mut bytes = [0; 4];
        super::scramble(&mut bytes, 0b0000_1110_u8.reverse_bits());
        let printed = [0b0000_1110, 0b1111_0010, 0b1100_1001, 0b0000_0010];
        assert_eq!(bytes.map(u8::reverse_bits), printed);
    }
}

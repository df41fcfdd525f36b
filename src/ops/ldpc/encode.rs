//! Systematic encoding, one bit a byte.

use super::code::{CORE_ROWS, Code, LIFTING_MAX};

/// Fills in the parity of `codeword`, whose first [`Code::message_bits`] hold the message.
pub(crate) fn encode_in_place(code: Code, codeword: &mut [u8]) {
    let (z, first_parity) = (code.lifting(), code.graph().message_columns());
    let mut sum = [0; LIFTING_MAX];
    let sum = &mut sum[..z];

    for row in 0..CORE_ROWS {
        add_row(code, row, first_parity, codeword, sum);
    }
    sum.rotate_right(first_parity_shift(code));
    codeword[first_parity * z..][..z].copy_from_slice(sum);

    // Every other parity column is the last, unshifted, block of one row.
    for column in first_parity + 1..code.graph().columns() {
        sum.fill(0);
        add_row(code, row_of_parity(column - first_parity), column, codeword, sum);
        codeword[column * z..][..z].copy_from_slice(sum);
    }
}

/// The row that gives parity column `parity` (from 1) once the earlier columns are known.
fn row_of_parity(parity: usize) -> usize {
    if parity < CORE_ROWS { parity - 1 } else { parity }
}

/// In the sum of the core rows all parity cancels but one shifted copy of the first column: of its
/// three blocks, two are alike.
pub(super) fn first_parity_shift(code: Code) -> usize {
    (0..CORE_ROWS)
        .flat_map(|row| code.edges(row))
        .filter(|&(column, _)| column == code.graph().message_columns())
        .fold(0, |odd_one, (_, shift)| odd_one ^ shift)
}

/// Adds to `sum` the blocks of `row` that lie before column `known`.
fn add_row(code: Code, row: usize, known: usize, codeword: &[u8], sum: &mut [u8]) {
    let z = code.lifting();
    for (column, shift) in code.edges(row).filter(|&(column, _)| column < known) {
        let (wrapped, straight) = codeword[column * z..][..z].split_at(shift);
        let (head, tail) = sum.split_at_mut(z - shift);
        for (sums, bits) in [(head, straight), (tail, wrapped)] {
            sums.iter_mut().zip(bits).for_each(|(sum, bit)| *sum ^= bit);
        }
    }
}

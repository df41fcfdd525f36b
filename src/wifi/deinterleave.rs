//! From bit planes to the Viterbi decoder's order, with zeros where bits were punctured.
//!
//! Every symbol has the same order, so eight are transposed and move as one word a place.

use fearless_simd::i8x16;
use fearless_simd::prelude::*;

use super::mode::{Mode, PLANES_PER_STREAM, PUNCTURED};
use super::subcarriers::BINS;

/// The symbols that are deinterleaved together.
pub(super) const TILE: usize = 8;
/// The places that are transposed together.
const GROUP: usize = 16;
/// The places of each mode in the table: those of MCS 15.
pub(super) const ROW: usize = 1040;
pub(super) const TABLE_LEN: usize = Mode::COUNT * ROW;

/// One symbol's soft bits, as [`Mode::places`] numbers them.
pub(super) type BitPlanes = [i8; PUNCTURED as usize];

pub(super) fn fill_table(table: &mut [u16]) {
    table.fill(PUNCTURED);
    for (row, mode) in table.chunks_mut(ROW).zip(Mode::all()) {
        row.iter_mut().zip(mode.places()).for_each(|(slot, place)| *slot = place);
    }
}

/// A word for each place, with a byte from each symbol.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Columns {
    /// A power of two, which spares the bounds checks.
    sent: [u64; 1024],
    coded: [u64; ROW],
}

/// Fills `soft`, a whole number of symbols, from the first of `symbols`.
#[inline(always)]
pub(super) fn deinterleave<S: Simd>(
    simd: S,
    places: &[u16],
    mode: Mode,
    symbols: &[BitPlanes; TILE],
    Columns { sent, coded }: &mut Columns,
    soft: &mut [i8],
) {
    let planes = (mode.streams() - 1) * PLANES_PER_STREAM + mode.bits_per_subcarrier();
    let mut rows = [i8x16::splat(simd, 0); TILE];
    for (group, sent) in sent[..planes * BINS].as_chunks_mut::<GROUP>().0.iter_mut().enumerate() {
        for (row, symbol) in rows.iter_mut().zip(symbols) {
            *row = i8x16::load_array(simd, symbol.as_chunks().0[group]);
        }
        let columns = riffle(riffle(riffle(rows)));
        for (pair, sent) in columns.iter().zip(bytemuck::cast_mut::<_, [[i8; GROUP]; TILE]>(sent)) {
            pair.store_array(sent);
        }
    }
    sent[usize::from(PUNCTURED)] = 0;

    let per_symbol = 2 * mode.data_bits();
    let coded = &mut coded.as_chunks_mut::<GROUP>().0[..per_symbol.div_ceil(GROUP)];
    for (coded, places) in coded.iter_mut().zip(places[mode.index() * ROW..].as_chunks::<GROUP>().0)
    {
        for (coded, &place) in coded.iter_mut().zip(places) {
            // Volatile, or the compiler makes vector gathers of these, which are slower.
            // SAFETY: it is read through a reference.
            *coded = unsafe {
                std::ptr::from_ref(&sent[usize::from(place) % sent.len()]).read_volatile()
            };
        }
    }
    // Last group first, so that what a short one spills into the next symbol is overwritten.
    for (group, coded) in coded.iter().enumerate().rev() {
        for (row, pair) in rows.iter_mut().zip(bytemuck::cast_ref::<_, [[i8; GROUP]; TILE]>(coded))
        {
            *row = i8x16::load_array(simd, *pair);
        }
        for (symbol, row) in riffle(riffle(riffle(riffle(rows)))).iter().enumerate() {
            let at = symbol * per_symbol + group * GROUP;
            if let Some(whole) = soft.get_mut(at..at + GROUP) {
                row.store_slice(whole);
            } else if let Some(rest) = soft.get_mut(at..) {
                rest.copy_from_slice(&row.to_array()[..rest.len()]);
            }
        }
    }
}

/// A perfect shuffle of 128 bytes. It rotates the seven bits of each byte's index by one, so three
/// turn 8 × 16 into 16 × 8, and four turn it back.
#[inline(always)]
fn riffle<S: Simd>([a, b, c, d, e, f, g, h]: [i8x16<S>; TILE]) -> [i8x16<S>; TILE] {
    let (p, q, r, s) = (a.interleave(e), b.interleave(f), c.interleave(g), d.interleave(h));
    [p.0, p.1, q.0, q.1, r.0, r.1, s.0, s.1]
}

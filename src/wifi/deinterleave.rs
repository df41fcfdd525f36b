//! From bit planes to the Viterbi decoder's order, with zeros where bits were punctured.

use super::mode::{Mode, PUNCTURED};
use crate::device::cpu::Isa;

/// One symbol's soft bits as [`Mode::places`] numbers them, then zeros.
pub(super) type BitPlanes = [i8; 1024];

/// The places of each mode in the table: enough for MCS 15, in whole vectors.
pub(super) const ROW: usize = 1088;
pub(super) const TABLE_LEN: usize = Mode::COUNT * ROW;

pub(super) fn fill_table(table: &mut [u16]) {
    table.fill(PUNCTURED);
    for (row, mode) in table.chunks_mut(ROW).zip(Mode::all()) {
        row.iter_mut().zip(mode.places()).for_each(|(slot, place)| *slot = place);
    }
}

#[derive(Clone, Copy)]
pub(super) struct Deinterleaver<'a> {
    pub table: &'a [u16],
}

impl Deinterleaver<'_> {
    /// Fills `soft`, a whole number of symbols, from the first of `symbols`.
    pub(super) fn run(self, isa: Isa, mode: Mode, symbols: &[BitPlanes], soft: &mut [i8]) {
        let places = &self.table[mode.index() * ROW..][..ROW];
        let per_symbol = 2 * mode.data_bits();
        match isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512(simd) => fearless_simd::Simd::vectorize(
                simd,
                #[inline(always)]
                || permute(simd, mode, places, symbols, soft),
            ),
            _ => {
                for (planes, soft) in symbols.iter().zip(soft.chunks_exact_mut(per_symbol)) {
                    for (soft, places) in soft.chunks_exact_mut(4).zip(places.chunks_exact(4)) {
                        for (soft, &place) in soft.iter_mut().zip(places) {
                            *soft = planes[usize::from(place) % planes.len()];
                        }
                    }
                }
            }
        }
    }
}

/// AVX-512 looks 64 bytes up in two planes with one instruction.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn permute<S: fearless_simd::Simd>(
    simd: S,
    mode: Mode,
    places: &[u16],
    symbols: &[BitPlanes],
    soft: &mut [i8],
) {
    use fearless_simd::prelude::*;
    use fearless_simd::{i8x64, u16x32};

    use super::mode::PLANES_PER_STREAM;

    let per_symbol = 2 * mode.data_bits();
    let pairs = ((mode.streams() - 1) * PLANES_PER_STREAM + mode.bits_per_subcarrier()).div_ceil(2);
    // Last part first, so that what a short one spills into the next symbol is overwritten.
    for first in (0..per_symbol).step_by(64).rev() {
        let low = u16x32::from_slice(simd, &places[first..first + 32]);
        let high = u16x32::from_slice(simd, &places[first + 32..first + 64]);
        let index = simd.narrow_u16x32(low, high) & 127;
        let pair_of = simd.narrow_u16x32(low >> 7, high >> 7);
        for (planes, at) in symbols.iter().zip((first..soft.len()).step_by(per_symbol)) {
            let mut picked = i8x64::splat(simd, 0);
            for (pair, planes) in planes.chunks_exact(128).take(pairs).enumerate() {
                let (a, b) = (
                    i8x64::from_slice(simd, &planes[..64]),
                    i8x64::from_slice(simd, &planes[64..]),
                );
                picked = pair_of.simd_eq(pair as u8).select(a.concat_swizzle_dyn(b, index), picked);
            }
            match soft[at..].first_chunk_mut() {
                Some(whole) => picked.store_array(whole),
                None => {
                    let rest = &mut soft[at..];
                    rest.copy_from_slice(&picked.as_slice()[..rest.len()]);
                }
            }
        }
    }
}

//! From bit planes to the Viterbi decoder's order, with zeros where bits were punctured.
//!
//! Each lane is a symbol, and every symbol has the same order, so whole vectors move. Four places
//! make a word, and the words are transposed.

use fearless_simd::prelude::*;

use super::mode::{Mode, PUNCTURED};
use crate::device::cpu::transpose::{columns_len, from_lanes};
use crate::device::cpu::{Isa, lanes};

/// The places of each mode in the table: those of MCS 15.
pub(super) const ROW: usize = 1040;
pub(super) const TABLE_LEN: usize = Mode::COUNT * ROW;

pub(super) fn fill_table(table: &mut [u16]) {
    table.fill(PUNCTURED);
    for (row, mode) in table.chunks_mut(ROW).zip(Mode::all()) {
        row.iter_mut().zip(mode.places()).for_each(|(slot, place)| *slot = place);
    }
}

/// A vector for each four places of the coded order. Only the bits of its values matter.
pub(super) type Words = [f32; columns_len(ROW / 4)];

/// A vector of rounded soft bits for each place, as [`Mode::places`] numbers them.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Levels([i32; (PUNCTURED as usize + 1) * Isa::LANES_MAX]);

impl Levels {
    /// Stores `llr · gain`. Adding 1.5 · 2²³ leaves the rounded value in the low bits.
    #[inline(always)]
    pub(super) fn set<S: Simd>(&mut self, place: usize, llr: S::f32s, gain: f32) {
        const BIAS: f32 = 12_582_912.0;
        let biased: S::i32s = llr.mul_add(gain, BIAS).bitcast();
        let level = biased - BIAS.to_bits() as i32;
        level.store_slice(&mut self.0[place * lanes::<S>()..][..lanes::<S>()]);
    }

    #[inline(always)]
    fn get<S: Simd>(&self, simd: S, place: u16) -> S::i32s {
        let place = usize::from(place.min(PUNCTURED));
        S::i32s::from_slice(simd, &self.0[place * lanes::<S>()..][..lanes::<S>()])
    }

    /// Fills `soft`, a whole number of symbols, from the first lanes. Levels saturate as bytes.
    #[inline(always)]
    pub(super) fn deinterleave<S: Simd>(
        &mut self,
        simd: S,
        (places, mode): (&[u16], Mode),
        words: &mut Words,
        soft: &mut [i8],
    ) {
        let (lanes, width) = (lanes::<S>(), mode.data_bits() / 2);
        self.0[usize::from(PUNCTURED) * lanes..][..lanes].fill(0);
        let by_symbol = S::u8s::from_fn(simd, |byte| (byte % 4 * lanes + byte / 4) as u8);
        let places = &places[mode.index() * ROW..].as_chunks().0[..width];
        for (index, &[a, b, c, d]) in places.iter().enumerate() {
            let early = self.get(simd, a).saturating_narrow(self.get(simd, b));
            let late = self.get(simd, c).saturating_narrow(self.get(simd, d));
            let word: S::f32s = early.saturating_narrow(late).swizzle_dyn(by_symbol).bitcast();
            word.store_slice(&mut words[index * lanes..][..lanes]);
        }
        from_lanes(simd, words, width, bytemuck::cast_slice_mut(soft));
    }
}

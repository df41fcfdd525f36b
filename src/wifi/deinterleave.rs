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

/// Adding this rounds a soft bit into the lowest byte, with its sign inverted. The rest stay fixed.
const BIAS: f32 = 12_582_912.0 + 128.0;

/// A vector of soft bits, each plus [`BIAS`], for each place as [`Mode::places`] numbers them.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Levels([f32; (PUNCTURED as usize + 1) * Isa::LANES_MAX]);

impl Levels {
    /// Stores `llr · gain`, which saturates as a byte does.
    #[inline(always)]
    pub(super) fn set<S: Simd>(&mut self, place: usize, llr: S::f32s, gain: f32) {
        let level = llr.mul_add(gain, BIAS).max(BIAS - 127.0).min(BIAS + 127.0);
        level.store_slice(&mut self.0[place * lanes::<S>()..][..lanes::<S>()]);
    }

    #[inline(always)]
    fn get<S: Simd>(&self, simd: S, place: u16) -> S::u32s {
        assert!(place <= PUNCTURED);
        S::f32s::from_slice(simd, &self.0[usize::from(place) * lanes::<S>()..][..lanes::<S>()])
            .bitcast()
    }

    /// Fills `soft`, a whole number of symbols, from the first lanes.
    #[inline(always)]
    pub(super) fn deinterleave<S: Simd>(
        &mut self,
        simd: S,
        places: &[u16],
        mode: Mode,
        words: &mut Words,
        soft: &mut [i8],
    ) {
        const ZERO: u32 = BIAS.to_bits();
        const ZEROS: u32 = ZERO ^ ZERO << 8 ^ ZERO << 16 ^ ZERO << 24;
        let (lanes, width) = (lanes::<S>(), mode.data_bits() / 2);
        self.set::<S>(PUNCTURED.into(), S::f32s::splat(simd, 0.0), 0.0);
        let places = &places[mode.index() * ROW..].as_chunks().0[..width];
        for (index, &[a, b, c, d]) in places.iter().enumerate() {
            let early = self.get(simd, a) ^ self.get(simd, b) << 8 ^ ZEROS;
            let word: S::f32s =
                (early ^ self.get(simd, c) << 16 ^ self.get(simd, d) << 24).bitcast();
            word.store_slice(&mut words[index * lanes..][..lanes]);
        }
        from_lanes(simd, words, width, bytemuck::cast_slice_mut(soft));
    }
}

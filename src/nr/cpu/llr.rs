//! Symbols to saturated 8-bit LLRs, in the order of the codeword.

use std::marker::PhantomData;

use fearless_simd::prelude::*;

use crate::device::cpu::{Cx, Isa, lanes};
use crate::ops::demap::{self, Modulation};
use crate::ops::ldpc::LLR_SCALE;

/// A buffer in which threads write interleaved parts.
pub(super) struct Scattered<'a, T> {
    start: *mut T,
    len: usize,
    loan: PhantomData<&'a mut [T]>,
}

// SAFETY: the only access is `part`, whose callers keep their parts apart.
unsafe impl<T: Send> Sync for Scattered<'_, T> {}

impl<'a, T> Scattered<'a, T> {
    pub(super) fn new(values: &'a mut [T]) -> Self {
        Self { start: values.as_mut_ptr(), len: values.len(), loan: PhantomData }
    }

    /// # Safety
    /// No other part that overlaps it may be in use.
    #[allow(clippy::mut_from_ref)]
    #[inline(always)]
    pub(super) unsafe fn part(&self, start: usize, len: usize) -> &mut [T] {
        assert!(start <= self.len && len <= self.len - start);
        // SAFETY: it is inside the loan, and the caller has it alone.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(start), len) }
    }
}

/// One symbol's LLRs, first bit first, then rubbish.
pub(super) type Packed = [i8; 8];

/// Demaps a vector of symbols into the start of `packed`.
#[inline(always)]
pub(super) fn demap<S: Simd>(
    modulation: Modulation,
    symbols: Cx<S>,
    precisions: S::f32s,
    packed: &mut [Packed],
) {
    let llrs = demap::simd::max_log(modulation, symbols, precisions * LLR_SCALE);
    pack::<S>(&llrs, 1.0, modulation.bits(), packed);
}

/// Scales and rounds the first `bits` of `llrs` into the start of `packed`.
#[inline(always)]
pub(super) fn pack<S: Simd>(llrs: &[S::f32s; 8], scale: f32, bits: usize, packed: &mut [Packed]) {
    let low = four_bytes::<S>(&llrs[..4], scale);
    let high = if bits > 4 { four_bytes::<S>(&llrs[4..], scale) } else { low };
    let (first, second) = low.interleave(high);
    let mut words = [0; 2 * Isa::LANES_MAX];
    first.store_slice(&mut words[..lanes::<S>()]);
    second.store_slice(&mut words[lanes::<S>()..2 * lanes::<S>()]);
    packed[..lanes::<S>()].copy_from_slice(bytemuck::cast_slice(&words[..2 * lanes::<S>()]));
}

#[inline(always)]
fn four_bytes<S: Simd>(llrs: &[S::f32s], scale: f32) -> S::u32s {
    let (a, b, c, d) = (llrs[0] * scale, llrs[1] * scale, llrs[2] * scale, llrs[3] * scale);
    byte::<S>(a) | byte::<S>(b) << 8 | byte::<S>(c) << 16 | byte::<S>(d) << 24
}

#[inline(always)]
fn byte<S: Simd>(llr: S::f32s) -> S::u32s {
    // Adding 1.5 · 2²³ rounds into the lowest byte.
    let rounded: S::u32s = (llr.max(-127.0).min(127.0) + 12_582_912.0).bitcast();
    rounded & 0xff
}

/// Writes the first `bits` LLRs of each symbol, `stride` symbols apart.
#[inline(always)]
pub(super) fn spread(packed: &[Packed], bits: usize, stride: usize, llrs: &mut [i8]) {
    match bits {
        8 if stride == 1 => llrs[..8 * packed.len()].copy_from_slice(packed.as_flattened()),
        8 => spread_fixed::<8>(packed, stride, llrs),
        6 => spread_fixed::<6>(packed, stride, llrs),
        4 => spread_fixed::<4>(packed, stride, llrs),
        2 => spread_fixed::<2>(packed, stride, llrs),
        _ => spread_fixed::<1>(packed, stride, llrs),
    }
}

#[inline(always)]
fn spread_fixed<const BITS: usize>(packed: &[Packed], stride: usize, llrs: &mut [i8]) {
    for (llrs, packed) in llrs.as_chunks_mut::<BITS>().0.iter_mut().step_by(stride).zip(packed) {
        llrs.copy_from_slice(&packed[..BITS]);
    }
}

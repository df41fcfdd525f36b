//! Vectors with one tone in each lane.

use fearless_simd::prelude::*;

use crate::device::cpu::{lanes, ramp};

#[inline(always)]
pub(super) fn load<S: Simd>(simd: S, values: &[f32]) -> S::f32s {
    S::f32s::from_slice(simd, &values[..lanes::<S>()])
}

/// 0, 1, 2 and so on, from `first`.
#[inline(always)]
pub(super) fn counting<S: Simd>(simd: S, first: usize) -> S::f32s {
    ramp(simd) + first as f32
}

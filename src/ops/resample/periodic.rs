//! The filter for rates with a short common period, with a stretch of periods in each lane.
//!
//! All lanes then have the same taps, so no load is unaligned and no sum crosses the lanes.

use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::prelude::*;
use num_complex::Complex32;

use super::Design;
use super::cpu::{Plane, Walk};
use crate::device::cpu::transpose::{Columns, columns_len, from_lanes, windows_to_lanes};
use crate::device::cpu::{Cx, lanes};

/// The most of each in one lane: what the first cache holds.
const INPUTS_MAX: usize = 272;
const OUTPUTS_MAX: usize = 128;
/// Separate sums keep the multipliers busy.
const SUMS: usize = 4;

#[repr(align(64))]
struct Scratch([f32; columns_len(2 * INPUTS_MAX)], [f32; columns_len(2 * OUTPUTS_MAX)]);

/// The whole periods that fit a lane, if any does.
pub(super) fn periods_max(design: &Design) -> Option<usize> {
    let by_inputs = INPUTS_MAX.checked_sub(design.taps)? as u64 / design.step;
    Some(by_inputs.min(OUTPUTS_MAX as u64 / design.unit) as usize).filter(|&periods| periods > 0)
}

/// Fills one antenna's share of `output`.
#[inline(always)]
pub(super) fn filter_plane<S: Simd>(
    simd: S,
    design: &Design,
    table: &[f32],
    periods_max: usize,
    plane: Plane<'_>,
    mut output: &mut [Complex32],
) {
    let Plane { samples: mut plane, first, antenna, antennas } = plane;
    let Scratch(inputs, outputs) = &mut Scratch([0.0; _], [0.0; _]);
    let (step, unit, lanes) = (design.step as usize, design.unit as usize, lanes::<S>());
    let mut passed = (first / design.unit) as usize;
    while !output.is_empty() {
        let left = output.len() / antennas;
        let periods = left.div_ceil(lanes * unit).min(periods_max);
        let (pitch, count) = (periods * step, left.min(periods * unit));
        plane = &plane[std::mem::replace(&mut passed, lanes * pitch)..];
        let reach = (2 * (pitch + design.taps)).next_multiple_of(lanes);
        windows_to_lanes(simd, cast_slice(plane), 2 * pitch, &mut inputs[..reach * lanes]);

        let mut walk = Walk::new(design, first % design.unit);
        for index in 0..count {
            let (input, taps) = walk.next(table);
            Columns(outputs).set(index, convolve(simd, &inputs[2 * lanes * input..], taps));
        }
        let tile = output.split_off_mut(..left.min(lanes * count) * antennas).unwrap_or_default();
        if antennas == 1 {
            from_lanes(simd, outputs, 2 * count, cast_slice_mut(tile));
        } else {
            from_lanes(simd, outputs, 2 * count, inputs);
            let values: &[Complex32] = cast_slice(&inputs[..]);
            tile.chunks_mut(antennas).zip(values).for_each(|(all, value)| all[antenna] = *value);
        }
    }
}

/// `taps` has each tap twice.
#[inline(always)]
fn convolve<S: Simd>(simd: S, inputs: &[f32], taps: &[f32]) -> Cx<S> {
    let (lanes, mut sums) = (lanes::<S>(), [Cx::zero(simd); SUMS]);
    let mut inputs = &inputs[..taps.len() * lanes];
    for taps in taps.as_chunks::<{ 2 * SUMS }>().0 {
        let Some(group) = inputs.split_off(..2 * SUMS * lanes) else { break };
        for (index, sum) in sums.iter_mut().enumerate() {
            let input = Cx::load_planar(
                simd,
                &group[2 * index * lanes..],
                &group[(2 * index + 1) * lanes..],
            );
            *sum = input.scale_add(S::f32s::splat(simd, taps[2 * index]), *sum);
        }
    }
    (sums[0] + sums[1]) + (sums[2] + sums[3])
}

//! Precoders on a CPU: the adjoint of the MMSE filter for the channel's adjoint, an item a lane.

use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::prelude::*;
use num_complex::Complex32;

use super::Precode;
use crate::device::cpu::transpose::{Columns, columns_len, from_lanes, to_lanes};
use crate::device::cpu::{Isa, lanes, vectorize, with_simd};
use crate::ops::equalize::Detector;
use crate::ops::equalize::simd::{Gram, Links};
use crate::pipeline::{Buf, Planner, Stage};

const TASK_ITEMS: usize = 4 * Isa::LANES_MAX;

pub(super) fn add(
    job: Precode,
    channels: Buf<Complex32>,
    precoders: Buf<Complex32>,
    planner: &mut Planner,
    stage: Stage,
) -> Stage {
    let len = job.layers * job.antennas;
    let share = 2 * columns_len(2 * len);
    let scratch = planner.scratch_buf::<f32>("items in lanes", share * planner.threads());
    stage.reads(channels).writes(precoders).writes(scratch).cpu(move |scope| {
        let (isa, precoders) = (scope.isa(), scope.write(precoders).chunks_mut(TASK_ITEMS * len));
        let tasks = scope.read(channels).chunks(TASK_ITEMS * len).zip(precoders);
        let states = scope.write(scratch).chunks_exact_mut(share);
        scope.for_each_with(states, tasks, |scratch, (channels, precoders)| {
            with_simd!(isa, simd => run(simd, &job, channels, precoders, scratch));
        });
    })
}

#[inline(always)]
fn run<S: Simd>(
    simd: S,
    job: &Precode,
    channels: &[Complex32],
    precoders: &mut [Complex32],
    scratch: &mut [f32],
) {
    let Precode { layers, antennas, .. } = *job;
    let (given, work) = scratch.split_at_mut(scratch.len() / 2);
    let (given, mut work) = (Columns(given), Columns(work));
    for first in (0..channels.len()).step_by(lanes::<S>() * layers * antennas) {
        to_lanes(simd, cast_slice(&channels[first..]), 2 * layers * antennas, given.0);
        for layer in 0..layers {
            for antenna in 0..antennas {
                work.set(
                    antenna * layers + layer,
                    given.get(simd, layer * antennas + antenna).conj(),
                );
            }
        }
        match layers {
            ..=4 => solve::<S, 4>(simd, job, &mut work),
            5..=8 => solve::<S, 8>(simd, job, &mut work),
            _ => solve::<S, 16>(simd, job, &mut work),
        }
        for layer in 0..layers {
            let column = (layer..layers * antennas).step_by(layers);
            let mut energy = S::f32s::splat(simd, 0.0);
            for at in column.clone() {
                energy += work.get(simd, at).norm_sqr();
            }
            let (scale, usable) = (energy.sqrt().recip(), energy.simd_gt(0.0));
            for at in column {
                work.set(at, work.get(simd, at).conj().scale(scale).masked(usable));
            }
        }
        from_lanes(simd, work.0, 2 * layers * antennas, cast_slice_mut(&mut precoders[first..]));
    }
}

/// Replaces each antenna's row of `work` by its weights in the MMSE filter.
#[inline(never)]
fn solve<S: Simd, const N: usize>(simd: S, job: &Precode, work: &mut Columns) {
    vectorize(
        simd,
        #[inline(always)]
        || {
            let mut gram = Gram::<S, N>::zero(simd);
            for antenna in 0..job.antennas {
                gram.add(&work.row(simd, antenna, job.layers));
            }
            let filter = gram.filter(Detector::Mmse, S::f32s::splat(simd, job.regularization));
            filter.replace_by_weights(
                simd,
                Links { antennas: job.antennas, streams: job.layers },
                work,
            );
        },
    );
}

//! A batch on a CPU: a vector's worth of items at a time is transposed into lanes.

use bytemuck::cast_slice;
use fearless_simd::prelude::*;

use super::settings::STREAMS_MAX;
use super::system::System;
use super::{Buffers, Detect, Noise};
use crate::device::cpu::transpose::Columns;
use crate::device::cpu::transpose::{columns_len, from_lanes, load_some, to_lanes};
use crate::device::cpu::{lanes, with_simd};
use crate::ops::equalize::cpu::whiten;
use crate::ops::equalize::simd::Links;
use crate::pipeline::{Planner, Stage};

const TASK_ITEMS: usize = 64;

/// The floats that one item has of the channels, the samples and the noise.
fn steps(job: &Detect) -> [usize; 3] {
    [2 * job.antennas * job.streams, 2 * job.antennas, job.noise_step()]
}

pub(super) fn add(job: Detect, buffers: Buffers, planner: &mut Planner, stage: Stage) -> Stage {
    let Buffers { channels, received, noise, llrs } = buffers;
    let scratch_len = steps(&job).map(columns_len).iter().sum();
    let scratch = planner.scratch_buf("items in lanes", scratch_len * planner.threads());
    let stage = stage.reads(channels).reads(received).reads(noise);
    stage.writes(llrs).writes(scratch).cpu(move |scope| {
        let (isa, noise) = (scope.isa(), scope.read(noise));
        let inputs = [cast_slice(scope.read(channels)), cast_slice(scope.read(received)), noise];
        let tasks = scope.write(llrs).chunks_mut(TASK_ITEMS * job.streams * job.modulation.bits());
        let states = scope.write(scratch).chunks_exact_mut(scratch_len);
        scope.for_each_with(states, tasks.enumerate(), |scratch, (task, llrs)| {
            with_simd!(isa, simd => run(simd, &job, inputs, task * TASK_ITEMS, llrs, scratch));
        });
    })
}

#[inline(always)]
fn run<S: Simd>(
    simd: S,
    job: &Detect,
    inputs: [&[f32]; 3],
    start: usize,
    llrs: &mut [f32],
    mut scratch: &mut [f32],
) {
    let Detect { antennas, streams, modulation, .. } = *job;
    let (steps, width) = (steps(job), streams * modulation.bits());
    let [mut channels, mut received, mut covariances] =
        steps.map(|step| Columns(scratch.split_off_mut(..columns_len(step)).expect("planned")));
    let mut columns = [0.0; columns_len(8 * STREAMS_MAX)];
    for (vector, llrs) in llrs.chunks_mut(lanes::<S>() * width).enumerate() {
        let first = start + vector * lanes::<S>();
        for (at, to) in [&mut channels, &mut received, &mut covariances].into_iter().enumerate() {
            if steps[at] > 1 {
                to_lanes(simd, &inputs[at][first * steps[at]..], steps[at], to.0);
            }
        }
        let noise = match job.noise {
            Noise::Shared => S::f32s::splat(simd, inputs[2][0]),
            Noise::PerItem => load_some(simd, &inputs[2][first..]),
            Noise::Covariance => {
                whiten(
                    simd,
                    Links { antennas, streams },
                    &mut covariances,
                    &mut channels,
                    &mut received,
                );
                S::f32s::splat(simd, 1.0)
            }
        };
        let mut system = System::new(simd, &[modulation; STREAMS_MAX][..streams]);
        for antenna in 0..antennas {
            for i in 0..streams {
                let own = channels.get(simd, antenna * streams + i);
                system.matched[i] =
                    received.get(simd, antenna).mul_conj_add(own, system.matched[i]);
                for (j, entry) in system.gram[i][..=i].iter_mut().enumerate() {
                    *entry = channels.get(simd, antenna * streams + j).mul_conj_add(own, *entry);
                }
            }
        }
        let found = job.search.solve(system, noise);
        for (at, column) in columns.chunks_exact_mut(lanes::<S>()).take(width).enumerate() {
            found[at / modulation.bits()][at % modulation.bits()].store_slice(column);
        }
        from_lanes(simd, &columns, width, llrs);
    }
}

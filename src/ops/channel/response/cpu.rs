//! Frequency responses on a CPU, with one bin in each lane.

use fearless_simd::prelude::*;
use num_complex::Complex32;

use super::{Buffers, Response};
use crate::device::cpu::transpose::{Columns, columns_len, load_some};
use crate::device::cpu::{Cx, Isa, lanes, phasors, with_simd};
use crate::ops::channel::power::energy;
use crate::pipeline::{Planner, Stage};

/// Times that are summed together, so that multiplications overlap.
const TOGETHER: usize = 4;

pub(super) fn add(job: Response, buffers: Buffers, planner: &mut Planner, stage: Stage) -> Stage {
    let Buffers { gains, delays, frequencies, response } = buffers;
    let share = columns_len(2 * job.paths);
    let scratch = planner.scratch_buf::<f32>("phasors", share * planner.threads());
    let blocks_a_receiver = job.receive_antennas * job.transmitters;
    let stage = stage.reads(gains).reads(delays).reads(frequencies).writes(response);
    stage.writes(scratch).cpu(move |scope| {
        let (isa, delays, frequencies) = (scope.isa(), scope.read(delays), scope.read(frequencies));
        let gains = scope.read(gains).chunks_exact(job.transmit_antennas * job.paths * job.times);
        let response = scope.write(response);
        let tasks = gains.zip(response.chunks_exact_mut(job.block_len())).enumerate();
        let states = scope.write(scratch).chunks_exact_mut(share).map(Columns);
        scope.for_each_with(states, tasks, |scratch, (block, (gains, out))| {
            let link = block / blocks_a_receiver * job.transmitters + block % job.transmitters;
            let delays = &delays[link * job.paths..][..job.paths];
            with_simd!(isa, simd => respond(simd, job.times, gains, delays, frequencies, scratch, out));
        });
        if job.normalized {
            let receivers = response.chunks_exact_mut(blocks_a_receiver * job.block_len());
            scope.for_each(receivers, |receiver| normalize(isa, &job, receiver));
        }
    })
}

#[inline(always)]
fn respond<S: Simd>(
    simd: S,
    times: usize,
    gains: &[Complex32],
    delays: &[f32],
    frequencies: &[f32],
    scratch: &mut Columns,
    out: &mut [Complex32],
) {
    let bins = frequencies.len();
    for bin in (0..bins).step_by(lanes::<S>()) {
        let frequency = load_some(simd, &frequencies[bin..]);
        for (path, &delay) in delays.iter().enumerate() {
            // The second term is what the product rounded away.
            let turns = frequency * delay;
            scratch.set(
                path,
                phasors::<S>(turns.round_ties_even() - turns - frequency.mul_sub(delay, turns)),
            );
        }
        let pairs =
            gains.chunks_exact(delays.len() * times).zip(out.chunks_exact_mut(times * bins));
        for (gains, out) in pairs {
            for (first, rows) in (0..).step_by(TOGETHER).zip(out.chunks_mut(TOGETHER * bins)) {
                let mut sums = [Cx::zero(simd); TOGETHER];
                for (path, gains) in gains.chunks_exact(times).enumerate() {
                    let phasor = scratch.get(simd, path);
                    for (offset, sum) in sums.iter_mut().enumerate() {
                        let gain = gains[(first + offset).min(times - 1)];
                        *sum = Cx::splat(simd, gain).mul_add(phasor, *sum);
                    }
                }
                for (sum, row) in sums.iter().zip(rows.chunks_exact_mut(bins)) {
                    sum.store_partial(&mut row[bin..]);
                }
            }
        }
    }
}

fn normalize(isa: Isa, job: &Response, receiver: &mut [Complex32]) {
    let len = job.block_len();
    for transmitter in 0..job.transmitters {
        let blocks = receiver.chunks_exact(len).skip(transmitter).step_by(job.transmitters);
        let total: f64 = blocks.map(|block| energy(isa, block)).sum();
        if total > 0.0 {
            let scale = ((len * job.receive_antennas) as f64 / total).sqrt() as f32;
            let blocks = receiver.chunks_exact_mut(len).skip(transmitter).step_by(job.transmitters);
            blocks.flatten().for_each(|value| *value *= scale);
        }
    }
}

//! Mean power on a CPU. Long sums are carried in f64.

use fearless_simd::prelude::*;
use num_complex::Complex32;

use super::{Run, Runs};
use crate::device::cpu::transpose::load_some;
use crate::device::cpu::{Isa, lanes, with_simd};
use crate::pipeline::{Buf, Stage};

/// The most neighbouring means that are summed together.
const WIDTH: usize = 256;
/// About this many values go to a thread at a time, and are summed in f32.
const TASK_LEN: usize = 8192;

/// The sum of `|x|²`.
pub(crate) fn energy(isa: Isa, values: &[Complex32]) -> f64 {
    #[inline(always)]
    fn squares<S: Simd>(simd: S, parts: &[f32]) -> f32 {
        let mut sum = S::f32s::splat(simd, 0.0);
        for parts in parts.chunks(lanes::<S>()) {
            let vector = load_some(simd, parts);
            sum = vector.mul_add(vector, sum);
        }
        sum.reduce_sum()
    }
    let pieces = bytemuck::cast_slice(values).chunks(TASK_LEN);
    pieces.map(|parts| f64::from(with_simd!(isa, simd => squares(simd, parts)))).sum()
}

fn offset(runs: &[Run], mut index: usize) -> usize {
    let mut offset = 0;
    for run in runs {
        offset += index % run.size * run.stride;
        index /= run.size;
    }
    offset
}

pub(super) fn add(
    Runs { kept, summed }: Runs,
    values: Buf<Complex32>,
    power: Buf<f32>,
    stage: Stage,
) -> Stage {
    let terms = values.len() / power.len();
    stage.reads(values).writes(power).cpu(move |scope| {
        let (isa, values, power) = (scope.isa(), scope.read(values), scope.write(power));
        if let Some((fastest, slower)) = summed.split_first().filter(|(run, _)| run.stride == 1) {
            let together = TASK_LEN.div_ceil(terms);
            let tasks = (0..).step_by(together).zip(power.chunks_mut(together));
            return scope.for_each(tasks, |(first, means)| {
                for (index, mean) in (first..).zip(means) {
                    let values = &values[offset(&kept, index)..];
                    let row = |row| energy(isa, &values[offset(slower, row)..][..fastest.size]);
                    *mean = ((0..terms / fastest.size).map(row).sum::<f64>() / terms as f64) as f32;
                }
            });
        }
        let row_len = kept.first().map_or(1, |run| run.size);
        let rows = (0..).step_by(row_len).zip(power.chunks_exact_mut(row_len));
        let tasks =
            rows.flat_map(|(first, row)| (first..).step_by(WIDTH).zip(row.chunks_mut(WIDTH)));
        scope.for_each(tasks, |(first, means)| {
            let (values, mut sums) = (&values[offset(&kept, first)..], [0.0; WIDTH]);
            with_simd!(isa, _simd => {
                for term in 0..terms {
                    let row = &values[offset(&summed, term)..][..means.len()];
                    for (sum, value) in sums.iter_mut().zip(row) {
                        *sum += f64::from(value.norm_sqr());
                    }
                }
            });
            for (mean, sum) in means.iter_mut().zip(sums) {
                *mean = (sum / terms as f64) as f32;
            }
        });
    })
}

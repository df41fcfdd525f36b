//! Covariances on a CPU: along the rows where they are long, and across items where they are short.

use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::prelude::*;
use num_complex::Complex32;

use super::Covariance;
use crate::device::cpu::transpose::{Columns, columns_len, from_lanes, to_lanes};
use crate::device::cpu::{Cx, Isa, inner, lanes, with_simd};
use crate::pipeline::{Buf, Planner, Stage};

/// The largest matrices that are transposed into lanes.
const SHORT_COLUMNS_MAX: usize = 31;
const SHORT_ROWS_MAX: usize = 64;

pub(super) fn add(
    job: Covariance,
    values: Buf<Complex32>,
    out: Buf<Complex32>,
    planner: &mut Planner,
    stage: Stage,
) -> Stage {
    let (len, out_len) = (job.rows * job.columns, job.rows * job.rows);
    let short = job.columns <= SHORT_COLUMNS_MAX && job.rows <= SHORT_ROWS_MAX;
    let stage = stage.reads(values).writes(out);
    if !short {
        return stage.cpu(move |scope| {
            let (isa, outs) = (scope.isa(), scope.write(out).chunks_exact_mut(out_len));
            scope.for_each(scope.read(values).chunks_exact(len).zip(outs), |(matrix, out)| {
                along_rows(isa, &job, matrix, out);
            });
        });
    }
    let share = columns_len(2 * len) + columns_len(2 * out_len);
    let scratch = planner.scratch_buf::<f32>("items in lanes", share * planner.threads());
    stage.writes(scratch).cpu(move |scope| {
        let (isa, items) = (scope.isa(), 4 * Isa::LANES_MAX);
        let tasks = scope
            .read(values)
            .chunks(items * len)
            .zip(scope.write(out).chunks_mut(items * out_len));
        scope.for_each_with(
            scope.write(scratch).chunks_exact_mut(share),
            tasks,
            |scratch, (values, out)| {
                with_simd!(isa, simd => across_items(simd, &job, values, out, scratch));
            },
        );
    })
}

fn along_rows(isa: Isa, job: &Covariance, matrix: &[Complex32], out: &mut [Complex32]) {
    for (i, lower) in matrix.chunks_exact(job.columns).enumerate() {
        for (j, upper) in matrix.chunks_exact(job.columns).take(i + 1).enumerate() {
            let entry = inner(isa, lower, upper) * job.scale;
            out[j * job.rows + i] = entry.conj();
            out[i * job.rows + j] = if i == j { (entry.re + job.loading).into() } else { entry };
        }
    }
}

#[inline(always)]
fn across_items<S: Simd>(
    simd: S,
    job: &Covariance,
    values: &[Complex32],
    out: &mut [Complex32],
    scratch: &mut [f32],
) {
    let Covariance { rows, columns, .. } = *job;
    let (matrix, result) = scratch.split_at_mut(columns_len(2 * rows * columns));
    let (matrix, mut result) = (Columns(matrix), Columns(result));
    for first in (0..out.len() / (rows * rows)).step_by(lanes::<S>()) {
        to_lanes(simd, cast_slice(&values[first * rows * columns..]), 2 * rows * columns, matrix.0);
        for i in 0..rows {
            for j in 0..=i {
                let mut sum = Cx::zero(simd);
                for k in 0..columns {
                    let upper = matrix.get(simd, j * columns + k);
                    sum = matrix.get(simd, i * columns + k).mul_conj_add(upper, sum);
                }
                sum = sum.scale(S::f32s::splat(simd, job.scale));
                if i == j {
                    sum = Cx::new(sum.re + job.loading, S::f32s::splat(simd, 0.0));
                }
                result.set(j * rows + i, sum.conj());
                result.set(i * rows + j, sum);
            }
        }
        from_lanes(
            simd,
            result.0,
            2 * rows * rows,
            cast_slice_mut(&mut out[first * rows * rows..]),
        );
    }
}

//! The matrix product on a CPU, a vector's worth of one row at a time.
//!
//! Values stay interleaved. A vector that runs past the end of a row does no harm, because the
//! rows that follow are written later.

use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::prelude::*;
use num_complex::Complex32;

use super::{Axis, Buffers, Matmul, RANK_MAX};
use crate::device::cpu::transpose::{load_some, store_some};
use crate::device::cpu::{DisjointSlice, lanes, with_simd};
use crate::pipeline::Stage;

/// About this many multiplications go to a thread at a time.
const TASK_WORK: usize = 1 << 16;
/// The values of the right operand that stay in the first cache while they are used again.
const CACHED_VALUES: usize = 2048;

pub(super) fn add(job: Matmul, Buffers { left, right, product }: Buffers, stage: Stage) -> Stage {
    // Along the slowest axis the right operand may repeat, and a task then follows it there.
    let repeats = match job.axes[..] {
        [_, .., Axis { size, right_stride: 0, .. }] => size,
        _ => 1,
    };
    let (period, together) =
        (product.len() / job.columns / repeats, repeats.min(TASK_WORK / CACHED_VALUES));
    let rows =
        if repeats > 1 { CACHED_VALUES } else { TASK_WORK }.div_ceil(job.inner * job.columns);
    let groups = repeats.div_ceil(together);
    stage.reads(left).reads(right).writes(product).cpu(move |scope| {
        let (isa, left, right) = (scope.isa(), scope.read(left), cast_slice(scope.read(right)));
        let product = DisjointSlice::new(scope.write(product));
        scope.for_each(0..period.div_ceil(rows) * groups, |task| {
            let start = task / groups * rows;
            for repeat in (task % groups * together..repeats).take(together) {
                let (first, len) =
                    (repeat * period + start, rows.min(period - start) * job.columns);
                // SAFETY: no other task has these rows of this repeat.
                let product = cast_slice_mut(unsafe { product.part(first * job.columns, len) });
                with_simd!(isa, simd => multiply(simd, &job, first, left, right, product));
            }
        });
    })
}

/// Where in the operands one row of the product comes from.
#[derive(Default)]
struct Cursor {
    digits: [usize; RANK_MAX],
    left_row: usize,
    right_matrix: usize,
}

impl Cursor {
    fn at(axes: &[Axis], mut row: usize) -> Self {
        let mut cursor = Self::default();
        for (axis, digit) in axes.iter().zip(&mut cursor.digits) {
            (*digit, row) = (row % axis.size, row / axis.size);
            cursor.left_row += *digit * axis.left_stride;
            cursor.right_matrix += *digit * axis.right_stride;
        }
        cursor
    }

    #[inline(always)]
    fn advance(&mut self, axes: &[Axis]) {
        for (axis, digit) in axes.iter().zip(&mut self.digits) {
            if *digit + 1 < axis.size {
                *digit += 1;
                self.left_row += axis.left_stride;
                self.right_matrix += axis.right_stride;
                return;
            }
            self.left_row -= *digit * axis.left_stride;
            self.right_matrix -= *digit * axis.right_stride;
            *digit = 0;
        }
    }
}

#[inline(always)]
fn multiply<S: Simd>(
    simd: S,
    job: &Matmul,
    first_row: usize,
    left: &[Complex32],
    right: &[f32],
    product: &mut [f32],
) {
    let (width, mut cursor) = (2 * job.columns, Cursor::at(&job.axes, first_row));
    for start in (0..product.len()).step_by(width) {
        let row = &left[cursor.left_row * job.inner..][..job.inner];
        let matrix = &right[cursor.right_matrix * job.inner * width..];
        // Two vectors at a time share their broadcasts, and hide each other's latency.
        let mut part = 0;
        while part + lanes::<S>() < width {
            sum_rows::<S, 2>(simd, row, &matrix[part..], width, &mut product[start + part..]);
            part += 2 * lanes::<S>();
        }
        if part < width {
            sum_rows::<S, 1>(simd, row, &matrix[part..], width, &mut product[start + part..]);
        }
        cursor.advance(&job.axes);
    }
}

/// Sums the first vectors of `rows`, which are `width` apart, each times its weight.
#[inline(always)]
fn sum_rows<S: Simd, const VECTORS: usize>(
    simd: S,
    weights: &[Complex32],
    rows: &[f32],
    width: usize,
    sums: &mut [f32],
) {
    let lanes = lanes::<S>();
    let [mut by_re, mut by_im] = [[S::f32s::splat(simd, 0.0); VECTORS]; 2];
    for (index, weight) in weights.iter().enumerate() {
        let row = &rows[index * width..];
        for vector in 0..VECTORS {
            let values = match row.get(..VECTORS * lanes) {
                Some(whole) => S::f32s::from_slice(simd, &whole[vector * lanes..][..lanes]),
                None => load_some(simd, &row[vector * lanes..]),
            };
            by_re[vector] = values.mul_add(weight.re, by_re[vector]);
            by_im[vector] = values.mul_add(weight.im, by_im[vector]);
        }
    }
    for vector in 0..VECTORS {
        let (re, im) = by_im[vector].deinterleave(by_im[vector]);
        store_some::<S>(by_re[vector] + (-im).zip_low(re), &mut sums[vector * lanes..]);
    }
}

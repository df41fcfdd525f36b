//! The matrix product on a CPU, a vector's worth of one row at a time.
//!
//! Values stay interleaved. A vector that runs past the end of a row does no harm, because the
//! rows that follow are written later.

use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::prelude::*;
use num_complex::Complex32;

use super::{Axis, Buffers, Matmul, RANK_MAX};
use crate::device::cpu::transpose::{load_some, store_some};
use crate::device::cpu::{lanes, with_simd};
use crate::pipeline::Stage;

/// About this many multiplications go to a thread at a time.
const TASK_WORK: usize = 1 << 16;

pub(super) fn add(job: Matmul, Buffers { left, right, product }: Buffers, stage: Stage) -> Stage {
    let rows = TASK_WORK.div_ceil(job.inner * job.columns);
    stage.reads(left).reads(right).writes(product).cpu(move |scope| {
        let (isa, left, right) = (scope.isa(), scope.read(left), cast_slice(scope.read(right)));
        let tasks = (0..).step_by(rows).zip(scope.write(product).chunks_mut(rows * job.columns));
        scope.for_each(tasks, |(first, product)| {
            with_simd!(isa, simd => multiply(simd, &job, first, left, right, cast_slice_mut(product)));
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
        for part in (0..width).step_by(lanes::<S>()) {
            let (mut by_re, mut by_im) = (S::f32s::splat(simd, 0.0), S::f32s::splat(simd, 0.0));
            for (entry, values) in row.iter().zip((part..).step_by(width)) {
                let values = load_some(simd, &matrix[values..]);
                by_re = values.mul_add(entry.re, by_re);
                by_im = values.mul_add(entry.im, by_im);
            }
            let (re, im) = by_im.deinterleave(by_im);
            store_some::<S>(by_re + (-im).zip_low(re), &mut product[start + part..]);
        }
        cursor.advance(&job.axes);
    }
}

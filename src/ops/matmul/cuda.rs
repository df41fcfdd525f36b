//! The launch of kernels/ops/matmul.cu.

use super::{Buffers, Matmul};
use crate::ops::axes::Axis;
use crate::pipeline::{Launch, Planner, kernel_source};
use crate::target::Gpu;

const THREADS: usize = 128;
/// The longest column that stays in registers. A longer one is read once for several rows.
const HELD_MAX: usize = 16;
/// Enough for several waves, so that the last and partial one matters little.
const THREADS_A_MULTIPROCESSOR: usize = 4096;

pub(super) fn launch(job: &Matmul, buffers: Buffers, planner: &mut Planner, gpu: Gpu) -> Launch {
    // Axes either pick a right-hand matrix, or pick one of the rows that it multiplies.
    let (mut matrix_axes, mut row_axes, mut product_rows) = (Vec::new(), Vec::new(), 1);
    for axis in &job.axes {
        let axes = if axis.right_stride > 0 { &mut matrix_axes } else { &mut row_axes };
        axes.push(Axis::new(axis.size, [axis.left_stride, product_rows]));
        product_rows *= axis.size;
    }
    let width = if job.columns.is_multiple_of(2) { 2 } else { 1 };
    let matrices = buffers.right.len() / (job.inner * job.columns);
    let (rows, columns) = (product_rows / matrices, matrices * job.columns / width);
    let depth = if job.inner <= HELD_MAX { 1 } else { rows.min(4) };
    let slabs = (gpu.multiprocessors * THREADS_A_MULTIPROCESSOR)
        .div_ceil(columns)
        .clamp(1, rows.div_ceil(depth));
    Launch::new(kernel_source!("ops/matmul.cu"), "matmul")
        .declare::<Axis>()
        .define("INNER", job.inner)
        .define("COLUMNS", job.columns)
        .define("OWNED", width)
        .define("DEPTH", depth)
        .define("MATRIX_AXES", matrix_axes.len())
        .define("ROW_AXES", row_axes.len())
        .grid([(columns * slabs).div_ceil(THREADS)])
        .block([THREADS])
        .reads(buffers.left)
        .reads(buffers.right)
        .writes(buffers.product)
        .reads(planner.table("strides", [matrix_axes, row_axes].concat()))
        .value(matrices as u32)
        .value(rows as u32)
        .value(slabs as u32)
}

//! FFTs of the sizes that kernels/common/block_fft.cuh does inside one thread block.

use num_complex::Complex32;

use super::{Direction, Fft};
use crate::pipeline::{Buf, Launch, Stage, kernel_source};

pub(super) const ROW_BLOCK_THREADS: usize = 128;
/// Four longer columns would not fit a block's shared memory, and fewer waste most of each read.
const COLUMN_LEN_MAX: usize = 1024;

/// The threads that share one transform of `len` points, if `BlockFft` has that size.
pub(crate) const fn block_fft_threads(len: usize) -> Option<usize> {
    let held = if len.is_multiple_of(3) { 24 } else { 16 };
    let fits = len <= 4096 && len.is_multiple_of(held) && (len / held).is_power_of_two();
    if fits { Some(len / held) } else { None }
}

/// Whether our own kernels do the whole transform, which spares cuFFT's memory and its work area.
pub(super) const fn has_kernels(fft: &Fft) -> bool {
    let along_columns = fft.rows <= COLUMN_LEN_MAX && block_fft_threads(fft.rows).is_some();
    !fft.only_cufft && block_fft_threads(fft.columns).is_some() && (fft.rows == 1 || along_columns)
}

/// One launch along the rows, and one along the columns if there are two dimensions.
pub(super) fn stage(fft: &Fft, data: Buf<Complex32>, direction: Direction) -> Stage {
    let turn: f32 = if direction == Direction::Forward { 1.0 } else { -1.0 };
    let launch = |entry, len: usize, together: usize, count: usize, factor: f32| {
        Launch::new(kernel_source!("ops/fft_block.cu"), entry)
            .define("POINTS", len)
            .define("TOGETHER", together)
            .grid([(data.len() / len).div_ceil(together)])
            .writes(data)
            .value(count as u32)
            .value(turn)
            .value(factor)
    };
    let threads = |len| block_fft_threads(len).expect("`has_kernels` holds");
    let together = ROW_BLOCK_THREADS.div_ceil(threads(fft.columns));
    let rows =
        launch("fft_rows", fft.columns, together, fft.rows * fft.batch, fft.factor(direction));
    let stage = fft.bare_stage().cuda(rows.block([threads(fft.columns), together]));
    if fft.rows == 1 {
        return stage;
    }
    let together = if fft.rows <= COLUMN_LEN_MAX / 2 { 8 } else { 4 };
    let columns = launch("fft_columns", fft.rows, together, fft.columns, 1.0);
    stage.cuda(columns.block([together, threads(fft.rows)]))
}

//! cuFFT, with its work area in the arena.

use num_complex::Complex32;

use super::{Direction, Fft, is_smooth};
use crate::pipeline::{Buf, Command, Launch, Planner, Stage, kernel_source};

const THREADS: usize = 256;

/// Beyond this, a cuFFT that wants a work area for the whole batch gets the batch in pieces.
const WORK_LEN_SHARED: usize = 1 << 18;

/// Room for at least one transform. Bluestein's method takes up to eight times the points.
pub(super) const fn work_len(fft: &Fft) -> usize {
    if super::block::has_kernels(fft) {
        return 0;
    }
    let padding = if is_smooth(fft.rows) && is_smooth(fft.columns) { 1 } else { 8 };
    let one = fft.points().saturating_mul(padding);
    let all = one.saturating_mul(fft.batch);
    if all <= WORK_LEN_SHARED {
        all
    } else if one <= WORK_LEN_SHARED {
        WORK_LEN_SHARED
    } else {
        one
    }
}

pub(super) fn stages(
    fft: Fft,
    planner: &mut Planner,
    data: Buf<Complex32>,
) -> impl Fn(Direction) -> Stage + use<> {
    let work = planner.scratch_buf::<Complex32>("cuFFT work area", work_len(&fft));
    move |direction| {
        let stage = fft.bare_stage().cuda(Command::Fft {
            rows: fft.rows,
            columns: fft.columns,
            data: data.span(),
            work: work.span(),
            inverse: direction == Direction::Inverse,
        });
        let factor = fft.factor(direction);
        if factor == 1.0 {
            return stage;
        }
        assert!(data.span().start.is_multiple_of(16), "the kernel loads two values at once");
        stage.cuda(
            Launch::new(kernel_source!("ops/fft.cu"), "fft_scale")
                .grid([data.len().div_ceil(2 * THREADS)])
                .block([THREADS])
                .writes(data)
                .value(data.len() as u64)
                .value(factor),
        )
    }
}

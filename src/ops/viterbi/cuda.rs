use super::code::{OVERLAP, SOFT_MAX};
use super::{Buffers, Span};
use crate::pipeline::{Launch, kernel_source};

/// The bits that one warp keeps. Short windows repeat more work, and finish a frame sooner.
const WINDOW: usize = 256;
/// A longer frame's warps each take several windows, so that few blocks start only to exit.
const WARPS_MAX: usize = 128;

pub(super) fn launch(buffers: Buffers, steps_max: usize) -> Launch {
    Launch::new(kernel_source!("ops/viterbi.cu"), "viterbi")
        .declare::<Span>()
        .define("WINDOW", WINDOW)
        .define("OVERLAP", OVERLAP)
        .define("SOFT_MAX", SOFT_MAX)
        .grid([steps_max.div_ceil(WINDOW).min(WARPS_MAX), buffers.spans.len()])
        .block([32])
        .reads(buffers.spans)
        .reads(buffers.soft)
        .writes(buffers.words)
}

use num_complex::Complex32;

use super::Convert;
use crate::pipeline::{Buf, Launch, kernel_source};

const THREADS: usize = 256;

pub(super) fn launch(convert: &Convert, raw: Buf<u8>, rows: Buf<Complex32>) -> Launch {
    Launch::new(kernel_source!("ops/convert.cu"), "convert")
        .define("FORMAT", convert.format as u32)
        .grid([rows.len().div_ceil(THREADS)])
        .block([THREADS])
        .reads(raw)
        .writes(rows)
        .value(convert.samples as u32)
        .value(convert.antennas as u32)
}

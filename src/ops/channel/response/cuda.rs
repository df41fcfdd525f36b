//! The launches of kernels/ops/response.cu.

use super::{Buffers, Response};
use crate::pipeline::{Launch, Stage, kernel_source, record};
use crate::target::Gpu;

const WARPS: usize = 4;
const BINS: usize = 128;
const BLOCKS_A_MULTIPROCESSOR: usize = 8;

record! {
    struct Shape {
        receive_antennas: u32,
        transmitters: u32,
        transmit_antennas: u32,
        bins: u32,
    }
}

pub(super) fn add(job: &Response, buffers: Buffers, gpu: Gpu, stage: Stage) -> Stage {
    let rows = job.receive_antennas * job.transmit_antennas * job.times;
    // Fetching a path's phasors costs about as much as one more row.
    let cost = |each: &usize| rows.div_ceil(WARPS * each) * (each + 1);
    let rows_a_warp = [8, 6, 4, 2].into_iter().min_by_key(cost).expect("there are choices");
    let links = job.receivers * job.transmitters;
    let blocks = links * job.bins.div_ceil(BINS);
    let wanted = (gpu.multiprocessors * BLOCKS_A_MULTIPROCESSOR).div_ceil(blocks);
    let slabs = wanted.clamp(1, rows.div_ceil(WARPS * rows_a_warp));
    let shape = Shape {
        receive_antennas: job.receive_antennas as u32,
        transmitters: job.transmitters as u32,
        transmit_antennas: job.transmit_antennas as u32,
        bins: job.bins as u32,
    };
    let launch = |entry| {
        Launch::new(kernel_source!("ops/response.cu"), entry)
            .define("PATHS", job.paths)
            .define("TIMES", job.times)
            .define("ROWS_A_WARP", rows_a_warp)
    };
    let stage = stage.cuda(
        launch("response")
            .grid([blocks * slabs])
            .block([32 * WARPS])
            .reads(buffers.gains)
            .reads(buffers.delays)
            .reads(buffers.frequencies)
            .writes(buffers.response)
            .record(shape)
            .value(slabs as u32),
    );
    if !job.normalized {
        return stage;
    }
    stage.cuda(
        launch("normalize").grid([links]).block([1024]).writes(buffers.response).record(shape),
    )
}

//! The launches of kernels/response.cu.

use super::{Buffers, Response};
use crate::pipeline::{Launch, Stage, kernel_source};
use crate::target::Gpu;

const WARPS: usize = 4;
const BINS: usize = 128;
const BLOCKS_A_MULTIPROCESSOR: usize = 8;

pub(super) fn add(job: &Response, buffers: Buffers, gpu: Gpu, stage: Stage) -> Stage {
    let rows = job.receive_antennas * job.transmit_antennas * job.times;
    // Fetching a path's phasors costs about as much as one more row.
    let cost = |each: &usize| rows.div_ceil(WARPS * each) * (each + 1);
    let rows_a_warp = [8, 6, 4, 2].into_iter().min_by_key(cost).expect("there are choices");
    let links = job.receivers * job.transmitters;
    let blocks = links * job.bins.div_ceil(BINS);
    let wanted = (gpu.multiprocessors * BLOCKS_A_MULTIPROCESSOR).div_ceil(blocks);
    let slabs = wanted.clamp(1, rows.div_ceil(WARPS * rows_a_warp));
    let shape = [job.receive_antennas, job.transmitters, job.transmit_antennas, job.bins];
    let shape = shape.map(|size| size as u32);
    let launch = |entry| {
        Launch::new(kernel_source!("response.cu"), entry)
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
            .value(shape)
            .value(slabs as u32),
    );
    if !job.normalized {
        return stage;
    }
    stage
        .cuda(launch("normalize").grid([links]).block([1024]).writes(buffers.response).value(shape))
}

//! The launch of kernels/ops/equalize.cu.

use super::{Buffers, Equalize, Noise};
use crate::pipeline::{Launch, kernel_source};

const THREADS: usize = 128;
/// The most streams whose matrix one thread solves alone.
const STREAMS_IN_A_THREAD: usize = 4;

/// The threads that share an item.
fn group(job: &Equalize) -> usize {
    if job.noise == Noise::Covariance {
        32
    } else if job.streams > STREAMS_IN_A_THREAD {
        job.streams.next_power_of_two()
    } else {
        // About four antennas each: fewer, and the sum across the group costs more than it saves.
        (job.antennas / 4).next_power_of_two().min(8)
    }
}

pub(super) fn launch(job: &Equalize, buffers: Buffers) -> Launch {
    let (group, coloured) = (group(job), job.noise == Noise::Covariance);
    let entry = if coloured { "equalize_coloured" } else { "equalize" };
    let launch = Launch::new(kernel_source!("ops/equalize.cu"), entry)
        .define("ANTENNAS", job.antennas)
        .define("STREAMS", job.streams)
        .define("DETECTOR", job.detector as u32)
        .define("GROUP", group)
        .define("COLOURED", u8::from(coloured))
        .define("SINR_ONLY", u8::from(job.sinr_only))
        .reads(buffers.channels)
        .reads(buffers.received);
    if coloured {
        let launch = launch.grid([job.batch]).block([group]).reads(buffers.covariances);
        return launch.writes(buffers.symbols).writes(buffers.noise);
    }
    launch
        .grid([job.batch.div_ceil(THREADS / group)])
        .block([THREADS])
        .reads(buffers.variances)
        .writes(buffers.symbols)
        .writes(buffers.noise)
        .value(job.batch as u32)
        .value(u32::from(job.noise == Noise::PerItem))
}

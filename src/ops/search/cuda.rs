use num_complex::Complex32;

use super::{Buffers, Detect, Noise};
use crate::pipeline::{Launch, Planner, Stage, kernel_source};

pub(super) fn add(job: Detect, buffers: Buffers, planner: &mut Planner, mut stage: Stage) -> Stage {
    let Detect { search, batch, antennas, streams, modulation, .. } = job;
    let Buffers { mut channels, received, noise, llrs } = buffers;
    let coloured = job.noise == Noise::Covariance;
    let launch = |entry| {
        search
            .define(Launch::new(kernel_source!("ops/search.cu"), entry), streams)
            .define("ANTENNAS", antennas)
            .define("STREAMS", streams)
            .define("SYMBOL_BITS", modulation.bits())
            .define("COLOURED", u8::from(coloured))
    };
    if coloured {
        let systems = planner.scratch_buf("whitened systems", batch * streams * (streams + 1));
        let whiten = launch("whitened_systems").grid([batch]).block([32]);
        let whiten = whiten.reads(channels).reads(received).reads(noise.cast::<Complex32>());
        stage = stage.cuda(whiten.writes(systems));
        channels = systems;
    }
    let threads = search.threads(streams);
    let detect = launch("detect").grid([batch.div_ceil(threads)]).block([threads]);
    let detect = detect.reads(channels).reads(received).reads(noise).writes(llrs);
    stage.cuda(detect.value(batch as u32).value(job.noise_step() as u32))
}

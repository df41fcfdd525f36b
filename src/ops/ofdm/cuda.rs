//! The launches of kernels/ops/ofdm_symbols.cu.

use num_complex::Complex32;

use super::{Buffers, Ofdm};
use crate::ops::fft::{Direction, Fft, Scaling, block_fft_threads};
use crate::pipeline::{Buf, Launch, Planner, Stage, kernel_source, record};

const THREADS: usize = 128;

record! {
    struct Shape {
        /// In the whole batch.
        symbols: u32,
        frame_symbols: u32,
        frame_samples: u32,
        used: u32,
        scale: f32,
    }
}

pub(super) fn add(job: &Ofdm, buffers: Buffers, slots: Vec<i32>, planner: &mut Planner) {
    let (Buffers { from, to, bodies }, slots) = (buffers, planner.table("bin map", slots));
    let shape = Shape {
        symbols: job.symbols() as u32,
        frame_symbols: job.prefixes.len() as u32,
        frame_samples: job.frame_len() as u32,
        used: job.used() as u32,
        scale: job.scale(),
    };
    let threads = block_fft_threads(job.fft_size).filter(|_| !job.only_cufft);
    let launch = |entry, from: Buf<Complex32>, to: Buf<Complex32>| {
        Launch::new(kernel_source!("ops/ofdm_symbols.cu"), entry)
            .define("POINTS", job.fft_size)
            .define("FUSED", u8::from(threads.is_some()))
            .reads(from)
            .writes(to)
            .reads(bodies)
            .reads(slots)
            .record(shape)
    };
    let [fused, load, store] = match job.direction {
        Direction::Inverse => ["modulate", "load_bins", "store_samples"],
        Direction::Forward => ["demodulate", "load_samples", "store_bins"],
    };
    if let Some(threads) = threads {
        let together = THREADS.div_ceil(threads);
        let launch = launch(fused, from, to).grid([job.symbols().div_ceil(together)]);
        return planner.stage(job.bare_stage().cuda(launch.block([threads, together])));
    }
    let fft =
        Fft::new(job.fft_size).with_batch(job.symbols()).with_scaling(Scaling::None).with_cufft();
    let rows = planner.scratch_buf("OFDM symbols", fft.values());
    let stage = |entry, from, to| {
        let launch = launch(entry, from, to).grid([rows.len().div_ceil(THREADS)]).block([THREADS]);
        Stage::new(entry).cost(0, 8 * (from.len() + to.len())).cuda(launch)
    };
    planner.stage(stage(load, from, rows));
    fft.add_to(planner, rows, job.direction);
    planner.stage(stage(store, rows, to));
}

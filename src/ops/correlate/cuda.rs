use num_complex::Complex32;

use super::{Buffers, Level, Match, PreambleSearch};
use crate::ops::fft::{Direction, Fft, Scaling};
use crate::pipeline::{Launch, Planner, Stage, kernel_source};

const THREADS: usize = 128;

pub(super) fn add_stages(filter: PreambleSearch, planner: &mut Planner, buffers: Buffers) {
    let Buffers { raw, levels, spectrum, matches } = buffers;
    let PreambleSearch { input, segment, segments, .. } = filter;
    let fft = Fft::new(segment).with_batch(segments * input.antennas).with_scaling(Scaling::None);
    let rows = planner.scratch_buf::<Complex32>("matched filter segments", fft.values());
    let launch = |entry, threads: usize| {
        Launch::new(kernel_source!("ops/correlate.cu"), entry)
            .declare::<Level>()
            .declare::<Match>()
            .define("FORMAT", input.format as u32)
            .define("ANTENNAS", input.antennas)
            .define("SEGMENT", segment)
            .define("STEP", filter.step())
            .grid([threads / THREADS])
            .block([THREADS])
    };
    let stage = |name, flops| Stage::new(name).cost(flops * rows.len(), 16 * rows.len());
    let cut = launch("correlate_cut", rows.len()).reads(raw).reads(levels).writes(rows);
    planner.stage(stage("cut into segments", 2).cuda(cut));
    fft.add_to(planner, rows, Direction::Forward);
    let multiply = launch("correlate_multiply", rows.len()).reads(spectrum).writes(rows);
    planner.stage(stage("matched filter", 6).cuda(multiply));
    fft.add_to(planner, rows, Direction::Inverse);
    let combine = launch("correlate_combine", segments * segment).reads(raw).reads(levels);
    let combine = combine.reads(rows).writes(matches);
    planner.stage(stage("combine antennas", 8).cuda(combine));
}

//! The launches of kernels/ops/power.cu.

use num_complex::Complex32;

use super::Runs;
use crate::ops::axes::Axis;
use crate::pipeline::{Buf, Launch, Planner, Stage, kernel_source};
use crate::target::Gpu;

const THREADS: usize = 256;
const THREADS_A_MULTIPROCESSOR: usize = 2048;
/// A mean is not cut into parts that leave a thread fewer terms than this.
const TERMS_MIN: usize = 32;

pub(super) fn add(
    Runs { kept, summed }: Runs,
    values: Buf<Complex32>,
    power: Buf<f32>,
    gpu: Gpu,
    planner: &mut Planner,
    stage: Stage,
) -> Stage {
    let (means, terms) = (power.len(), values.len() / power.len());
    let fastest = summed.first().filter(|run| run.stride == 1);
    let group = fastest.map_or(1, |run| (run.size / 2).next_power_of_two().min(32));
    let wanted = gpu.multiprocessors * THREADS_A_MULTIPROCESSOR / (means * group);
    let parts = wanted.min(terms / (group * TERMS_MIN)).max(1);
    let shares =
        if parts > 1 { planner.scratch_buf("partial means", means * parts) } else { power };
    let axes = kept.iter().chain(&summed).map(|run| Axis::new(run.size, [run.stride, 0]));
    let launch = |entry| {
        Launch::new(kernel_source!("ops/power.cu"), entry)
            .declare::<Axis>()
            .define("KEPT_AXES", kept.len())
            .define("SUMMED_AXES", summed.len())
            .define("GROUP", group)
    };
    let stage = stage.cuda(
        launch("power_parts")
            .grid([(means * parts * group).div_ceil(THREADS)])
            .block([THREADS])
            .reads(values)
            .writes(shares)
            .reads(planner.table("strides", axes.collect()))
            .value(means as u32)
            .value(terms as u32)
            .value(parts as u32)
            .value(1.0 / terms as f32),
    );
    if parts == 1 {
        return stage;
    }
    let total = launch("power_total").grid([means]).block([32]);
    stage.cuda(total.reads(shares).writes(power).value(parts as u32))
}

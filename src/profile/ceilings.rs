//! The most that a device can compute and copy, measured.

use fearless_simd::prelude::*;
use serde::Serialize;

use crate::device::cpu::{lanes, with_simd};
use crate::error::Result;
use crate::memory::ByteSize;
use crate::pipeline::{Command, Launch, Planner, Program, Stage, kernel_source};
use crate::{Device, Plan, Target};

/// Enough to cover the latency of two multiply-add units, and few enough for 16 registers.
const CHAINS: usize = 12;
const ROUNDS: usize = 4096;
const BLOCK: usize = 256;
const TRIALS: usize = 7;
/// Larger than the caches.
const COPY_BYTES_MIN: u64 = ByteSize::mib(64).0;

/// The most that a device was seen to compute and copy.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Ceilings {
    /// In `f32`, counting a multiply-add as two.
    pub flops_per_second: f64,
    /// Read plus written, in a copy that is larger than the caches.
    pub bytes_per_second: f64,
    /// The size of that copy, which is less where the budget is tight.
    pub copy_bytes: u64,
    /// The process's peak, with that copy's buffers.
    #[serde(skip)]
    pub peak_bytes: u64,
}

impl Ceilings {
    /// Takes a moment, and up to a few hundred MiB of what `target`'s budget has.
    pub fn measure(device: &Device, target: &Target) -> Result<Self> {
        let multiprocessors = target.gpu.map_or(0, |gpu| gpu.multiprocessors);
        let mut copy_bytes = COPY_BYTES_MIN.max(ByteSize::mib(2 * multiprocessors as u64).0);
        let mut plan = describe(target, copy_bytes as usize)?;
        while !plan.fits() && copy_bytes > 1 << 16 {
            copy_bytes /= 2;
            plan = describe(target, copy_bytes as usize)?;
        }
        let mut pipeline = plan.reserve(device)?;
        let peak_bytes = device.peak_bytes();
        let mut best =
            Self { flops_per_second: 0.0, bytes_per_second: 0.0, copy_bytes, peak_bytes };
        for _ in 0..TRIALS {
            for (cost, time) in pipeline.time_stages(Program::FIRST, 1)? {
                let seconds = time.as_secs_f64().max(1e-9);
                best.flops_per_second = best.flops_per_second.max(cost.flops as f64 / seconds);
                best.bytes_per_second = best.bytes_per_second.max(cost.bytes as f64 / seconds);
            }
        }
        Ok(best)
    }

    /// Whether the budget cut the copy down so far that a cache may have held it.
    pub(crate) fn may_be_cached(&self) -> bool {
        self.copy_bytes < COPY_BYTES_MIN
    }

    /// The least time that this much work can take.
    pub(crate) fn floor_seconds(&self, flops: f64, bytes: f64) -> f64 {
        (flops / self.flops_per_second).max(bytes / self.bytes_per_second)
    }
}

fn describe(target: &Target, copy_bytes: usize) -> Result<Plan> {
    let mut planner = Planner::new(target);
    let [from, to] = ["source", "copy"].map(|name| planner.per_lane_buf::<u8>(name, copy_bytes));
    let copy = Stage::new("copy").cost(0, 2 * copy_bytes).reads(from).writes(to);
    planner.stage(copy.cuda(Command::copy(from, to)).cpu(move |scope| {
        let pieces = scope.write(to).chunks_mut(1 << 20).zip(scope.read(from).chunks(1 << 20));
        scope.for_each(pieces, |(to, from)| to.copy_from_slice(from));
    }));

    let blocks = target.gpu.map_or(4 * target.threads, |gpu| 16 * gpu.multiprocessors);
    let sums = planner.per_lane_buf::<f32>("sums", blocks * BLOCK);
    let launch = Launch::new(kernel_source!("common/ceilings.cu"), "arithmetic_ceiling")
        .define("CHAINS", CHAINS);
    let launch =
        launch.grid([blocks]).block([BLOCK]).writes(sums).value(0.5_f32).value(ROUNDS as i32);
    let arithmetic =
        Stage::new("arithmetic").cost(2 * CHAINS * ROUNDS * sums.len(), 0).writes(sums);
    planner.stage(arithmetic.cuda(launch).cpu(move |scope| {
        let isa = scope.isa();
        scope.for_each(
            scope.write(sums).chunks_mut(BLOCK),
            |sums| with_simd!(isa, simd => spin(simd, sums)),
        );
    }));
    planner.finish()
}

#[inline(always)]
fn spin<S: Simd>(simd: S, sums: &mut [f32]) {
    let (factor, one) =
        (S::f32s::splat(simd, std::hint::black_box(0.5)), S::f32s::splat(simd, 1.0));
    for sums in sums.chunks_exact_mut(lanes::<S>()) {
        let mut chains = [S::f32s::from_slice(simd, sums); CHAINS];
        for (index, chain) in chains.iter_mut().enumerate() {
            *chain += index as f32;
        }
        for _ in 0..ROUNDS {
            for chain in &mut chains {
                *chain = chain.mul_add(factor, one);
            }
        }
        let mut sum = one;
        for chain in chains {
            sum += chain;
        }
        (sum * 0.01).store_slice(sums);
    }
}

#[cfg(test)]
mod tests {
    use crate::pipeline::compile_checks::compile_for_jetsons;

    #[test]
    fn kernels_compile() {
        compile_for_jetsons(|target| super::describe(target, 1 << 20));
    }
}

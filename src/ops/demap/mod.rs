//! Constellations and soft demapping.
//!
//! An LLR is `ln P(0) / P(1)`, with no prior and no clipping. A symbol that is not finite, or whose
//! noise variance is infinite, negative or NaN, gives LLRs of 0.
//!
//! ```
//! use arenaphy::Device;
//! use arenaphy::ops::demap::{Demap, Modulation};
//!
//! let mut demap = Demap::new(Modulation::Qam16, 1).bind(&Device::cpu())?;
//! demap.write(&[Modulation::Qam16.point(0b0110)], &[0.1])?;
//! demap.run()?;
//! let mut llrs = [0.0; 4];
//! demap.read(&mut llrs)?;
//! assert_eq!(llrs.map(|llr| u8::from(llr < 0.0)), [0, 1, 1, 0]);
//! # Ok::<(), arenaphy::Error>(())
//! ```

mod cpu;
mod modulation;
#[cfg(test)]
mod reference;
pub(crate) mod simd;
#[cfg(test)]
mod tests;

use num_complex::Complex32;

pub use self::modulation::Modulation;
use super::{read_all, write_all};
use crate::error::{Result, ensure};
use crate::pipeline::{Buf, Launch, Pipeline, Planner, Program, Stage, kernel_source};
use crate::{Device, Plan, Target};

const SYMBOLS_MAX: usize = 1 << 30;
const BLOCK_THREADS: usize = 256;
/// This many symbols go to a CPU thread at a time.
const TASK_SYMBOLS: usize = 4096;

/// Which constellation points have a say in an LLR.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Method {
    /// The nearest point with each value of the bit.
    #[default]
    MaxLog,
    /// All of them.
    Exact,
}

/// The demapping of some symbols, each with its own noise variance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Demap {
    modulation: Modulation,
    symbols: usize,
    method: Method,
}

#[derive(Clone, Copy)]
struct Buffers {
    symbols: Buf<Complex32>,
    variances: Buf<f32>,
    llrs: Buf<f32>,
}

impl Demap {
    /// Max-log demapping of 1 to 2³⁰ symbols.
    pub const fn new(modulation: Modulation, symbols: usize) -> Self {
        Self { modulation, symbols, method: Method::MaxLog }
    }

    /// Chooses between max-log and exact LLRs.
    #[must_use]
    pub const fn with_method(self, method: Method) -> Self {
        Self { method, ..self }
    }

    /// What it will need on `target`.
    pub fn plan(&self, target: &Target) -> Result<Plan> {
        Ok(self.describe(target)?.0)
    }

    /// Reserves all that it will ever need.
    pub fn bind(&self, device: &Device) -> Result<BoundDemap> {
        let (plan, buffers) = self.describe(&device.target())?;
        Ok(BoundDemap { pipeline: plan.bind(device)?, buffers })
    }

    fn describe(&self, target: &Target) -> Result<(Plan, Buffers)> {
        let count = self.symbols;
        ensure!((1..=SYMBOLS_MAX).contains(&count), "cannot demap {count} symbols: give 1 to 2^30");
        let mut planner = Planner::new(target, 1);
        let buffers = Buffers {
            symbols: planner.kept("symbols", count),
            variances: planner.kept("noise variances", count),
            llrs: planner.kept("LLRs", count * self.modulation.bits()),
        };
        planner.stage(self.stage(buffers));
        Ok((planner.finish()?, buffers))
    }

    fn stage(self, Buffers { symbols, variances, llrs }: Buffers) -> Stage {
        let bits = self.modulation.bits();
        let launch = Launch::new(kernel_source!("demap.cu"), "demap")
            .define("SYMBOL_BITS", bits)
            .define("EXACT", u8::from(self.method == Method::Exact))
            .grid([self.symbols.div_ceil(BLOCK_THREADS)])
            .block([BLOCK_THREADS])
            .reads(symbols)
            .reads(variances)
            .writes(llrs)
            .value(self.symbols as u32);
        let flops_a_bit = if self.method == Method::Exact { 20 << (bits / 2) } else { 8 };
        let stage =
            Stage::new("demap").cost(flops_a_bit * llrs.len(), self.symbols * (12 + 4 * bits));
        stage.cuda(launch).reads(symbols).reads(variances).writes(llrs).cpu(move |scope| {
            let (isa, variances) = (scope.isa(), scope.read(variances).chunks(TASK_SYMBOLS));
            let inputs = scope.read(symbols).chunks(TASK_SYMBOLS).zip(variances);
            let tasks = inputs.zip(scope.write(llrs).chunks_mut(TASK_SYMBOLS * bits));
            scope.for_each(tasks, |((symbols, variances), llrs)| {
                cpu::demap(isa, &self, symbols, variances, llrs);
            });
        })
    }
}

/// A [`Demap`] with its memory. The data stays on the device between calls.
pub struct BoundDemap {
    pipeline: Pipeline,
    buffers: Buffers,
}

impl BoundDemap {
    /// Sets the symbols, and the noise variance of each. Less than 10⁻¹⁰ counts as that.
    pub fn write(&mut self, symbols: &[Complex32], variances: &[f32]) -> Result<()> {
        write_all(&mut self.pipeline, "symbols", self.buffers.symbols, symbols)?;
        write_all(&mut self.pipeline, "noise variances", self.buffers.variances, variances)
    }

    /// Starts the demapping. A GPU returns at once.
    pub fn run(&mut self) -> Result<()> {
        self.pipeline.submit(0, Program::FIRST)
    }

    /// Waits for the runs that were started.
    pub fn wait(&mut self) -> Result<()> {
        self.pipeline.wait(0)
    }

    /// Waits, and gets the LLRs: `[symbols][bits]`, first bit first, positive for 0.
    pub fn read(&mut self, llrs: &mut [f32]) -> Result<()> {
        read_all(&mut self.pipeline, "LLRs", self.buffers.llrs, llrs)
    }
}

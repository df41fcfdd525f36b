//! Constellations and soft demapping.
//!
//! An LLR is `ln P(0) / P(1)`, with no prior and no clipping. A symbol that is not finite, or whose
//! noise variance is infinite, negative or NaN, gives LLRs of 0.
//!
//! ```
//! use arenaphy::Device;
//! use arenaphy::ops::Operator;
//! use arenaphy::ops::demap::{Demap, Modulation};
//!
//! let mut demap = Demap::new(Modulation::Qam16, 1).bind(&Device::cpu())?;
//! demap.write("symbols", &[Modulation::Qam16.point(0b0110)])?;
//! demap.write("variances", &[0.1_f32])?;
//! demap.run()?;
//! let mut llrs = [0.0_f32; 4];
//! demap.read("llrs", &mut llrs)?;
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
use crate::error::{Result, ensure};
use crate::pipeline::{
    Buf, Launch, Operand, Operator, Planner, Stage, Tensor, Tile, kernel_source,
};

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
///
/// | operand | shape | |
/// |---|---|---|
/// | `symbols` | complex `[symbols]` | |
/// | `variances` | real `[symbols]` | less than 10⁻¹⁰ counts as that |
/// | `llrs`, out | real `[symbols, bits]` | first bit first; positive for 0 |
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Demap {
    modulation: Modulation,
    symbols: usize,
    method: Method,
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

    fn stage(self, symbols: Buf<Complex32>, variances: Buf<f32>, llrs: Buf<f32>) -> Stage {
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

impl Operator for Demap {
    type Inputs = (Tensor<Complex32>, Tensor<f32>);
    type Outputs = Tensor<f32>;

    fn operands(&self) -> Result<Vec<Operand>> {
        let count = self.symbols;
        ensure!((1..=SYMBOLS_MAX).contains(&count), "cannot demap {count} symbols: give 1 to 2^30");
        Ok(vec![
            Operand::complex("symbols", &[count]),
            Operand::real("variances", &[count]),
            Operand::real("llrs", &[count, self.modulation.bits()]).output(),
        ])
    }

    fn build(
        &self,
        planner: &mut Planner,
        inputs: Self::Inputs,
        llrs: Self::Outputs,
    ) -> Result<()> {
        planner.stage(self.stage(inputs.0.flat(), inputs.1.flat(), llrs.flat()));
        Ok(())
    }
}

impl Tile for Demap {
    fn tile(&self, items: &[usize]) -> Result<Self> {
        Ok(Self { symbols: items[0], ..*self })
    }
}

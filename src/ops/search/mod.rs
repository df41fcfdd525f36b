//! Near-optimal MIMO detectors with soft output: ML, K-best and expectation propagation.
//!
//! Each item is `y = H x + n`. Out come LLRs, positive for 0. A stream that is absent, or an item
//! whose input is not finite, gives zeros.
//!
//! ```
//! use arenaphy::ops::Operator;
//! use arenaphy::ops::demap::Modulation;
//! use arenaphy::ops::search::{Detect, Search};
//! use arenaphy::{Complex32, Device};
//!
//! // One antenna hears two streams, the second at half the amplitude.
//! let job = Detect::new(Search::ml(false), 1, 1, 2, Modulation::Qpsk);
//! let mut detector = job.bind(&Device::cpu())?;
//! detector.write("channels", &[Complex32::new(1.0, 0.0), Complex32::new(0.5, 0.0)])?;
//! detector.write("received", &[Modulation::Qpsk.point(0b01) + Modulation::Qpsk.point(0b10) / 2.0])?;
//! detector.write("noise", &[0.01_f32])?;
//! detector.run()?;
//! let mut llrs = [0.0_f32; 4];
//! detector.read("llrs", &mut llrs)?;
//! assert_eq!(llrs.map(|llr| u8::from(llr < 0.0)), [0, 1, 1, 0]);
//! # Ok::<(), arenaphy::Error>(())
//! ```

mod cpu;
mod cuda;
mod ep;
#[cfg(test)]
mod reference;
mod settings;
mod system;
#[cfg(test)]
mod tests;
mod tree;

use num_complex::Complex32;

pub use self::settings::Search;
use super::demap::Modulation;
use super::equalize::{Noise, check_system};
use crate::error::Result;
use crate::pipeline::{AnyTensor, Buf, Operand, Operator, Planner, Stage, Tensor, Tile};

/// The detection of a batch of items, each with its own channel.
///
/// The inputs are those of [`Equalize`](super::equalize::Equalize): `channels`, `received` and
/// `noise`. The output is `llrs`, real, `[batch, streams, bits]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Detect {
    search: Search,
    batch: usize,
    antennas: usize,
    streams: usize,
    modulation: Modulation,
    noise: Noise,
}

#[derive(Clone, Copy)]
struct Buffers {
    channels: Buf<Complex32>,
    received: Buf<Complex32>,
    /// Variances, or the parts of covariance matrices.
    noise: Buf<f32>,
    llrs: Buf<f32>,
}

impl Detect {
    /// With one noise variance, for up to 2³⁰ items of up to 64 antennas and 8 streams.
    pub const fn new(
        search: Search,
        batch: usize,
        antennas: usize,
        streams: usize,
        modulation: Modulation,
    ) -> Self {
        Self { search, batch, antennas, streams, modulation, noise: Noise::Shared }
    }

    /// Chooses how the noise is given. A covariance must be positive definite.
    #[must_use]
    pub const fn with_noise(self, noise: Noise) -> Self {
        Self { noise, ..self }
    }

    /// The floats of noise that each item has of its own.
    fn noise_step(&self) -> usize {
        match self.noise {
            Noise::Shared => 0,
            Noise::PerItem => 1,
            Noise::Covariance => 2 * self.antennas * self.antennas,
        }
    }
}

impl Operator for Detect {
    type Inputs = (Tensor<Complex32>, Tensor<Complex32>, AnyTensor);
    type Outputs = Tensor<f32>;

    fn operands(&self) -> Result<Vec<Operand>> {
        let Self { search, batch, antennas, streams, modulation, .. } = *self;
        search.check(streams, modulation)?;
        check_system(batch, antennas, streams)?;
        Ok(vec![
            Operand::complex("channels", &[batch, antennas, streams]),
            Operand::complex("received", &[batch, antennas]),
            self.noise.operand(batch, antennas),
            Operand::real("llrs", &[batch, streams, modulation.bits()]).output(),
        ])
    }

    fn build(
        &self,
        planner: &mut Planner,
        inputs: Self::Inputs,
        llrs: Self::Outputs,
    ) -> Result<()> {
        let bytes = self.operands()?.iter().map(Operand::bytes).sum();
        let (channels, received) = (inputs.0.flat(), inputs.1.flat());
        let buffers = Buffers { channels, received, noise: inputs.2.flat_as(), llrs: llrs.flat() };
        // Only the Gram matrix is counted: the search's work depends on the data.
        let flops = 4 * channels.len() * (self.streams + 2);
        let stage = Stage::new(self.search.kind.name()).cost(flops, bytes);
        let add = if planner.is_cuda() { cuda::add } else { cpu::add };
        let stage = add(*self, buffers, planner, stage);
        planner.stage(stage);
        Ok(())
    }
}

impl Tile for Detect {
    fn tile(&self, items: &[usize]) -> Result<Self> {
        Ok(Self { batch: items[0], ..*self })
    }
}

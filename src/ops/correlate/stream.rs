//! The correlation of a stream with a template, as an operator.

use num_complex::Complex32;

use crate::error::{Result, ensure};
use crate::ops::check_size;
use crate::ops::fft::{Fft, Scaling};
use crate::pipeline::{Operand, Operator, Planner, Tensor};

const TEMPLATE_MAX: usize = 1 << 20;

/// `y[n] = Σ x[n − L + 1 + k] t*[k]`, which peaks at the last sample of a template of `L` samples.
///
/// `samples` is any complex view `[batch, block]`, and `correlation` has that shape. Each row is a
/// stream of its own, and the end of each block is remembered.
///
/// ```
/// use arenaphy::ops::{Operator, correlate::Correlate};
/// use arenaphy::{Complex32, Device};
///
/// let barker = [1.0, 1.0, -1.0].map(Complex32::from);
/// let (mut bound, mut peaks) = (Correlate::new(&barker, 4).bind(&Device::cpu())?, [Complex32::ZERO; 4]);
/// bound.write("samples", &[0.0, 1.0, 1.0, -1.0].map(Complex32::from))?;
/// bound.run()?;
/// bound.read("correlation", &mut peaks)?;
/// assert!((peaks[3] - 3.0).norm() < 1e-5);
/// # Ok::<(), arenaphy::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Correlate {
    template: Vec<Complex32>,
    block: usize,
    batch: usize,
}

impl Correlate {
    /// A template of 1 to 2²⁰ samples, for one stream in blocks of `block` samples.
    pub fn new(template: &[Complex32], block: usize) -> Self {
        Self { template: template.to_vec(), block, batch: 1 }
    }

    /// This many streams, such as one for each antenna.
    #[must_use]
    pub fn with_batch(self, batch: usize) -> Self {
        Self { batch, ..self }
    }
}

impl Operator for Correlate {
    type Inputs = Tensor<Complex32>;
    type Outputs = Tensor<Complex32>;

    fn operands(&self) -> Result<Vec<Operand>> {
        let (len, shape) = (self.template.len(), [self.batch, self.block]);
        ensure!((1..=TEMPLATE_MAX).contains(&len), "a template has 1 to 2^20 samples, not {len}");
        ensure!(self.template.iter().all(|it| it.is_finite()), "a template must be finite");
        check_size(&shape)?;
        Ok(vec![
            Operand::complex("samples", &shape).strided(),
            Operand::complex("correlation", &shape).output(),
        ])
    }

    fn build(
        &self,
        planner: &mut Planner,
        samples: Self::Inputs,
        correlation: Self::Outputs,
    ) -> Result<()> {
        let (&Self { block, batch, .. }, lag) = (self, self.template.len() - 1);
        let len = (4 * lag).max(1024).min(block + lag).max(16).next_power_of_two();
        let (step, template) = (len - lag, self.template.clone());
        let segments = block.div_ceil(step);
        // More history makes the segments whole, and the outputs that it adds are dropped.
        let repeated = segments * step - block;
        let stream = planner.with_history(samples, 1, lag + repeated)?;
        let filter =
            planner.constant("template's spectrum", &[len], move |bins: &mut [Complex32]| {
                bins.iter_mut()
                    .zip(template)
                    .for_each(|(bin, sample)| *bin = sample.conj() / len as f32);
                rustfft::FftPlanner::new().plan_fft_inverse(len).process(bins);
            })?;
        let fft = Fft::new(len).with_batch(batch * segments).with_scaling(Scaling::None);
        let frames = planner.eval("segments", stream.windows(1, len, step)?)?;
        let spectra = planner.add(fft, frames)?;
        let products = planner.eval("products", spectra * filter)?;
        let circular = planner.add(fft.inverse(), products)?.reshape(&[batch, segments, len])?;
        let first = circular.index(1, 0)?.slice(1, repeated..step)?;
        let reason = || "to join the segments of a correlation".to_owned();
        planner.copy(first.into(), correlation.slice(1, ..step - repeated)?.into(), reason())?;
        if segments == 1 {
            return Ok(());
        }
        let rest = circular.slice(1, 1..)?.slice(2, ..step)?;
        let room = correlation.slice(1, step - repeated..)?.reshape(rest.shape())?;
        planner.copy(rest.into(), room.into(), reason())
    }
}

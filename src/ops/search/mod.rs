//! Near-optimal MIMO detectors with soft output: ML, K-best and expectation propagation.
//!
//! Each item is `y = H x + n`. Out come LLRs, positive for 0. A stream that is absent, or an item
//! whose input is not finite, gives zeros.
//!
//! ```
//! use arenaphy::ops::demap::Modulation;
//! use arenaphy::ops::search::{Detect, Search};
//! use arenaphy::{Complex32, Device};
//!
//! // One antenna hears two streams, the second at half the amplitude.
//! let job = Detect::new(Search::ml(false), 1, 1, 2, Modulation::Qpsk);
//! let mut detector = job.bind(&Device::cpu())?;
//! detector.write_channels(&[Complex32::new(1.0, 0.0), Complex32::new(0.5, 0.0)])?;
//! detector.write_received(&[Modulation::Qpsk.point(0b01) + Modulation::Qpsk.point(0b10) / 2.0])?;
//! detector.write_variances(&[0.01])?;
//! detector.run()?;
//! let mut llrs = [0.0; 4];
//! detector.read(&mut llrs)?;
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
use super::equalize::Noise;
use crate::error::{Result, ensure};
use crate::pipeline::{Buf, Pipeline, Planner, Program, Stage};
use crate::{Device, Plan, Target};
use bytemuck::Pod;

const ANTENNAS_MAX: usize = 64;
const BATCH_MAX: usize = 1 << 30;

/// The detection of a batch of items, each with its own channel.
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

    /// What it will need on `target`.
    pub fn plan(&self, target: &Target) -> Result<Plan> {
        Ok(self.describe(target)?.0)
    }

    /// Reserves all that it will ever need.
    pub fn bind(&self, device: &Device) -> Result<BoundDetect> {
        let (plan, buffers) = self.describe(&device.target())?;
        Ok(BoundDetect { pipeline: plan.bind(device)?, buffers, noise: self.noise })
    }

    fn describe(&self, target: &Target) -> Result<(Plan, Buffers)> {
        let Self { search, batch, antennas, streams, modulation, .. } = *self;
        ensure!(
            (1..=BATCH_MAX).contains(&batch)
                && (1..=ANTENNAS_MAX).contains(&antennas)
                && streams > 0,
            "cannot detect {batch} items × {antennas} antennas × {streams} streams: each must be at \
             least 1, with at most 2^30 items and {ANTENNAS_MAX} antennas"
        );
        search.check(streams, modulation)?;
        let mut planner = Planner::new(target, 1);
        let buffers = Buffers {
            channels: planner.kept("channels", batch * antennas * streams),
            received: planner.kept("received samples", batch * antennas),
            noise: planner.kept("noise", (batch * self.noise_step()).max(1)),
            llrs: planner.kept("LLRs", batch * streams * modulation.bits()),
        };
        self.add_stage(&mut planner, buffers);
        Ok((planner.finish()?, buffers))
    }

    fn add_stage(&self, planner: &mut Planner, buffers: Buffers) {
        let Buffers { channels, received, noise, llrs } = buffers;
        let bytes = 8 * (channels.len() + received.len()) + 4 * (noise.len() + llrs.len());
        // Only the Gram matrix is counted: the search's work depends on the data.
        let flops = 4 * channels.len() * (self.streams + 2);
        let stage = Stage::new(self.search.kind.name()).cost(flops, bytes);
        let add = if planner.is_cuda() { cuda::add } else { cpu::add };
        let stage = add(*self, buffers, planner, stage);
        planner.stage(stage);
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

/// A [`Detect`] with its memory. Inputs start as zeros, and stay on the device between runs.
pub struct BoundDetect {
    pipeline: Pipeline,
    buffers: Buffers,
    noise: Noise,
}

impl BoundDetect {
    /// Sets `H`: `[batch][antennas][streams]`.
    pub fn write_channels(&mut self, channels: &[Complex32]) -> Result<()> {
        write_all(&mut self.pipeline, "channel entries", self.buffers.channels, channels)
    }

    /// Sets `y`: `[batch][antennas]`.
    pub fn write_received(&mut self, samples: &[Complex32]) -> Result<()> {
        write_all(&mut self.pipeline, "samples", self.buffers.received, samples)
    }

    /// Sets white noise: one variance, or `[batch]` with [`Noise::PerItem`].
    pub fn write_variances(&mut self, variances: &[f32]) -> Result<()> {
        ensure!(self.noise != Noise::Covariance, "covariances were planned, not variances");
        write_all(&mut self.pipeline, "noise variances", self.buffers.noise, variances)
    }

    /// Sets `E[n nᴴ]` for [`Noise::Covariance`]: `[batch][antennas][antennas]`.
    pub fn write_covariances(&mut self, covariances: &[Complex32]) -> Result<()> {
        ensure!(self.noise == Noise::Covariance, "variances were planned, not covariances");
        write_all(&mut self.pipeline, "covariance entries", self.buffers.noise.cast(), covariances)
    }

    /// Starts the detection. A GPU returns at once.
    pub fn run(&mut self) -> Result<()> {
        self.pipeline.submit(0, Program::FIRST)
    }

    /// Waits for the runs that were started.
    pub fn wait(&mut self) -> Result<()> {
        self.pipeline.wait(0)
    }

    /// Waits, and gets the LLRs: `[batch][streams][bits]`.
    pub fn read(&mut self, llrs: &mut [f32]) -> Result<()> {
        read_all(&mut self.pipeline, "LLRs", self.buffers.llrs, llrs)
    }
}

/// Sets the whole of a bound operator's buffer; `what` names its values in an error.
fn write_all<T: Pod>(pipeline: &mut Pipeline, what: &str, buf: Buf<T>, values: &[T]) -> Result<()> {
    ensure!(
        values.len() == buf.len(),
        "got {} {what}, but {} were planned",
        values.len(),
        buf.len()
    );
    pipeline.upload(0, buf, values)
}

/// Waits for a bound operator, and gets the whole of one of its buffers.
fn read_all<T: Pod>(
    pipeline: &mut Pipeline,
    what: &str,
    buf: Buf<T>,
    room: &mut [T],
) -> Result<()> {
    ensure!(
        room.len() == buf.len(),
        "got room for {} {what}, but there are {}",
        room.len(),
        buf.len()
    );
    pipeline.download(0, buf, room)
}

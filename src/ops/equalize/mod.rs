//! Linear MIMO detectors: matched filter, zero forcing and MMSE, over a batch of channels.
//!
//! Each item is `y = H x + n`, with streams `x` of unit power. Out come the unbiased symbols and
//! each stream's noise variance after detection. A stream that cannot be detected, because the
//! channel is singular or an input is not finite, gives the symbol 0 and infinite noise.
//!
//! ```
//! use arenaphy::ops::equalize::{Detector, Equalize};
//! use arenaphy::{Complex32, Device};
//!
//! const ZERO_FORCING: Equalize = Equalize::new(1, 2, 1).with_detector(Detector::Zf);
//! const _: () = assert!(ZERO_FORCING.cuda_arena_bytes() <= 4096);
//!
//! let mut detector = ZERO_FORCING.bind(&Device::cpu())?;
//! detector.write_channels(&[Complex32::ONE, Complex32::I])?;
//! detector.write_received(&[-Complex32::ONE, -Complex32::I])?;
//! detector.write_variances(&[0.5])?;
//! detector.run()?;
//! let (mut symbols, mut noise) = ([Complex32::ZERO], [0.0]);
//! detector.read(&mut symbols, &mut noise)?;
//! assert_eq!((symbols[0].re, noise[0]), (-1.0, 0.25));
//! # Ok::<(), arenaphy::Error>(())
//! ```

pub(super) mod cpu;
mod cuda;
mod detector;
#[cfg(test)]
pub(super) mod reference;
pub(crate) mod simd;
#[cfg(test)]
mod tests;

use num_complex::Complex32;

pub use self::detector::Detector;
use super::{aligned_bytes, read_all, write_all};
use crate::error::{Result, ensure};
use crate::memory::Ledger;
use crate::pipeline::{Buf, Pipeline, Planner, Program, Stage};
use crate::{Device, Plan, Target};

const ANTENNAS_MAX: usize = 64;
const STREAMS_MAX: usize = 16;
const BATCH_MAX: usize = 1 << 30;

/// What is known of the noise on the antennas.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Noise {
    /// White, with one variance for the whole batch.
    #[default]
    Shared,
    /// White, with a variance for each item.
    PerItem,
    /// Coloured, with a Hermitian covariance matrix for each item. MMSE needs it positive definite.
    Covariance,
}

/// The detection of a batch of items, each with its own channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Equalize {
    batch: usize,
    antennas: usize,
    streams: usize,
    detector: Detector,
    noise: Noise,
}

#[derive(Clone, Copy)]
struct Buffers {
    channels: Buf<Complex32>,
    received: Buf<Complex32>,
    /// One of these two is empty.
    variances: Buf<f32>,
    covariances: Buf<Complex32>,
    symbols: Buf<Complex32>,
    noise: Buf<f32>,
}

impl Equalize {
    /// MMSE with one noise variance, for up to 2³⁰ items of up to 64 antennas and 16 streams.
    pub const fn new(batch: usize, antennas: usize, streams: usize) -> Self {
        Self { batch, antennas, streams, detector: Detector::Mmse, noise: Noise::Shared }
    }

    /// Chooses the detector.
    #[must_use]
    pub const fn with_detector(self, detector: Detector) -> Self {
        Self { detector, ..self }
    }

    /// Chooses how the noise is given.
    #[must_use]
    pub const fn with_noise(self, noise: Noise) -> Self {
        Self { noise, ..self }
    }

    /// The arena's size on a GPU: the inputs and the outputs, and nothing else.
    pub const fn cuda_arena_bytes(&self) -> u64 {
        let samples = self.batch.saturating_mul(self.antennas);
        let outputs = self.batch.saturating_mul(self.streams);
        aligned_bytes::<Complex32>(samples.saturating_mul(self.streams))
            .saturating_add(aligned_bytes::<Complex32>(samples))
            .saturating_add(aligned_bytes::<f32>(self.variances_len()))
            .saturating_add(aligned_bytes::<Complex32>(self.covariances_len()))
            .saturating_add(aligned_bytes::<Complex32>(outputs))
            .saturating_add(aligned_bytes::<f32>(outputs))
    }

    /// The arena's size on a CPU with this many threads, each of which holds 16 items at a time.
    pub const fn cpu_arena_bytes(&self, threads: usize) -> u64 {
        if self.antennas > ANTENNAS_MAX || self.streams > STREAMS_MAX {
            return u64::MAX;
        }
        let scratch = aligned_bytes::<f32>(cpu::scratch_len(self).saturating_mul(threads));
        self.cuda_arena_bytes().saturating_add(scratch)
    }

    /// What it will need on `target`.
    pub fn plan(&self, target: &Target) -> Result<Plan> {
        Ok(self.describe(target)?.0)
    }

    /// Reserves all that it will ever need.
    pub fn bind(&self, device: &Device) -> Result<BoundEqualize> {
        let (plan, buffers) = self.describe(&device.target())?;
        Ok(BoundEqualize { pipeline: plan.bind(device)?, buffers })
    }

    fn describe(&self, target: &Target) -> Result<(Plan, Buffers)> {
        let Self { batch, antennas, streams, .. } = *self;
        ensure!(
            (1..=BATCH_MAX).contains(&batch)
                && (1..=ANTENNAS_MAX).contains(&antennas)
                && (1..=STREAMS_MAX).contains(&streams),
            "cannot detect {batch} items × {antennas} antennas × {streams} streams: each must be at \
             least 1, and at most 2^30 × {ANTENNAS_MAX} × {STREAMS_MAX}"
        );
        ensure!(
            self.detector != Detector::Zf || antennas >= streams,
            "zero forcing cannot separate {streams} streams with {antennas} antennas: use mmse"
        );
        ensure!(
            self.detector.is_linear(),
            "{} gives LLRs, not symbols: use `search::Detect`",
            self.detector
        );
        let mut planner = Planner::new(target, 1);
        let buffers = Buffers {
            channels: planner.kept("channels", batch * antennas * streams),
            received: planner.kept("received samples", batch * antennas),
            variances: planner.kept("noise variances", self.variances_len()),
            covariances: planner.kept("noise covariances", self.covariances_len()),
            symbols: planner.kept("symbols", batch * streams),
            noise: planner.kept("noise after detection", batch * streams),
        };
        let flops = 4 * antennas * streams * (streams + 2) + 3 * streams * streams * (streams + 3);
        let stage =
            Stage::new(self.detector.name()).cost(batch * flops, self.cuda_arena_bytes() as usize);
        let stage = cpu::add(*self, buffers, &mut planner, stage);
        planner.stage(stage.cuda(cuda::launch(self, buffers)));
        Ok((planner.finish()?, buffers))
    }

    const fn variances_len(&self) -> usize {
        match self.noise {
            Noise::Shared => 1,
            Noise::PerItem => self.batch,
            Noise::Covariance => 0,
        }
    }

    const fn covariances_len(&self) -> usize {
        self.covariance_len().saturating_mul(self.batch)
    }

    const fn covariance_len(&self) -> usize {
        match self.noise {
            Noise::Covariance => self.antennas.saturating_mul(self.antennas),
            _ => 0,
        }
    }
}

/// An [`Equalize`] with its memory. Inputs start as zeros, and stay on the device between runs.
pub struct BoundEqualize {
    pipeline: Pipeline,
    buffers: Buffers,
}

impl BoundEqualize {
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
        write_all(&mut self.pipeline, "noise variances", self.buffers.variances, variances)
    }

    /// Sets `E[n nᴴ]` for [`Noise::Covariance`]: `[batch][antennas][antennas]`.
    pub fn write_covariances(&mut self, covariances: &[Complex32]) -> Result<()> {
        write_all(&mut self.pipeline, "covariance entries", self.buffers.covariances, covariances)
    }

    /// Starts the detection. A GPU returns at once.
    pub fn run(&mut self) -> Result<()> {
        self.pipeline.submit(0, Program::FIRST)
    }

    /// Waits for the runs that were started.
    pub fn wait(&mut self) -> Result<()> {
        self.pipeline.wait(0)
    }

    /// Waits, and gets the symbols and their noise variances: each `[batch][streams]`.
    pub fn read(&mut self, symbols: &mut [Complex32], noise: &mut [f32]) -> Result<()> {
        read_all(&mut self.pipeline, "symbols", self.buffers.symbols, symbols)?;
        read_all(&mut self.pipeline, "noise variances", self.buffers.noise, noise)
    }

    /// The arena's books.
    pub fn ledger(&self) -> &Ledger {
        self.pipeline.ledger()
    }
}

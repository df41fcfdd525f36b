//! OFDM modulation and demodulation with a cyclic prefix. Both are scaled by 1/√N, which keeps power.
//!
//! ```
//! use arenaphy::ops::ofdm::Ofdm;
//! use arenaphy::{Complex32, Device};
//!
//! // Two symbols of 802.11's 52 subcarriers.
//! let frame = Ofdm::new(64, &[16, 16]).with_bins((-26..=26).filter(|&bin| bin != 0));
//! let mut ofdm = frame.bind(&Device::cpu())?;
//! ofdm.write_grid(&[Complex32::ONE; 2 * 52])?;
//! ofdm.modulate()?;
//! let mut samples = [Complex32::ZERO; 160];
//! ofdm.read_samples(&mut samples)?;
//! assert_eq!(samples[..16], samples[64..80]);
//! # Ok::<(), arenaphy::Error>(())
//! ```

mod cpu;
mod cuda;
#[cfg(test)]
mod reference;
#[cfg(test)]
mod tests;

use num_complex::Complex32;

use super::fft::Direction;
use super::{read_all, write_all};
use crate::error::{Result, ensure};
use crate::pipeline::{Buf, Pipeline, Planner, Program, Stage};
use crate::{Device, Plan, Target};

const FFT_LEN_MAX: usize = 1 << 16;
const SAMPLES_MAX: usize = (1 << 31) - 1;

/// A batch of frames, such as one for each antenna, as a grid `[batch][symbols][bins]` and as
/// samples `[batch][frame]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ofdm {
    fft_len: usize,
    prefixes: Vec<usize>,
    bins: Option<Vec<i32>>,
    batch: usize,
}

#[derive(Clone, Copy)]
struct Buffers {
    grid: Buf<Complex32>,
    samples: Buf<Complex32>,
    /// Where each symbol of a frame starts, after its prefix.
    bodies: Buf<u32>,
    /// For each bin of the FFT, its place in a row of the grid, or -1.
    slots: Buf<i32>,
}

impl Ofdm {
    /// One frame, with a symbol for each prefix length given, and every bin in the FFT's own order.
    /// The FFT has 1 to 65,536 points, and no prefix is longer than that.
    pub fn new(fft_len: usize, prefixes: &[usize]) -> Self {
        Self { fft_len, prefixes: prefixes.to_vec(), bins: None, batch: 1 }
    }

    /// The bins that the grid holds, in its order. 0 is DC, and a negative bin counts back from it.
    #[must_use]
    pub fn with_bins(self, bins: impl IntoIterator<Item = i32>) -> Self {
        // One more than can be right is enough for the error.
        Self { bins: Some(bins.into_iter().take(FFT_LEN_MAX + 1).collect()), ..self }
    }

    /// This many frames: under 2³¹ samples in all.
    #[must_use]
    pub fn with_batch(self, batch: usize) -> Self {
        Self { batch, ..self }
    }

    /// The number of values in the whole grid.
    pub fn grid_len(&self) -> usize {
        self.symbols().saturating_mul(self.used())
    }

    /// The number of samples in the whole batch.
    pub fn samples_len(&self) -> usize {
        self.frame_len().saturating_mul(self.batch)
    }

    /// What it will need on `target`.
    pub fn plan(&self, target: &Target) -> Result<Plan> {
        Ok(self.describe(target)?.0)
    }

    /// Reserves all that it will ever need.
    pub fn bind(&self, device: &Device) -> Result<BoundOfdm> {
        let (plan, buffers, programs) = self.describe(&device.target())?;
        Ok(BoundOfdm { pipeline: plan.bind(device)?, buffers, programs })
    }

    fn describe(&self, target: &Target) -> Result<(Plan, Buffers, [Program; 2])> {
        let len = self.fft_len;
        ensure!(
            (1..=FFT_LEN_MAX).contains(&len),
            "an OFDM symbol has 1 to 65536 points, not {len}"
        );
        let longest = self.prefixes.iter().max().unwrap_or(&0);
        ensure!(
            *longest <= len,
            "a prefix of {longest} samples is longer than its symbol of {len}"
        );
        ensure!(
            (1..=SAMPLES_MAX).contains(&self.samples_len()),
            "cannot hold {} frames of {} samples: the product must be from 1 to under 2^31",
            self.batch,
            self.frame_len()
        );
        let bodies = self.prefixes.iter().scan(0, |end, prefix| {
            *end += prefix + len;
            Some((*end - len) as u32)
        });
        let mut planner = Planner::new(target, 1);
        let buffers = Buffers {
            grid: planner.kept("grid", self.grid_len()),
            samples: planner.kept("samples", self.samples_len()),
            bodies: planner.table("symbol starts", bodies.collect()),
            slots: planner.table("bin map", self.slots()?),
        };
        let programs = [Direction::Inverse, Direction::Forward].map(|direction| {
            let program = planner.next_program();
            let add = if planner.is_cuda() { cuda::add } else { cpu::add };
            add(self, buffers, &mut planner, direction);
            program
        });
        Ok((planner.finish()?, buffers, programs))
    }

    fn slots(&self) -> Result<Vec<i32>> {
        let len = self.fft_len as i32;
        let Some(bins) = &self.bins else { return Ok((0..len).collect()) };
        ensure!(!bins.is_empty(), "no bins were given: the grid needs at least one");
        let mut slots = vec![-1; self.fft_len];
        for (place, &bin) in (0..).zip(bins) {
            ensure!((-len / 2..len).contains(&bin), "bin {bin} is outside an FFT of {len} points");
            let slot = &mut slots[bin.rem_euclid(len) as usize];
            ensure!(*slot < 0, "bin {bin} is given twice");
            *slot = place;
        }
        Ok(slots)
    }

    fn bare_stage(&self, direction: Direction) -> Stage {
        let passes = self.fft_len.next_power_of_two().ilog2() as usize;
        Stage::new(if direction == Direction::Inverse { "modulate" } else { "demodulate" }).cost(
            5 * passes * self.fft_len * self.symbols(),
            8 * (self.grid_len() + self.samples_len()),
        )
    }

    fn used(&self) -> usize {
        self.bins.as_ref().map_or(self.fft_len, Vec::len)
    }

    /// In the whole batch.
    fn symbols(&self) -> usize {
        self.prefixes.len().saturating_mul(self.batch)
    }

    fn frame_len(&self) -> usize {
        let lens = self.prefixes.iter().map(|prefix| prefix.saturating_add(self.fft_len));
        lens.fold(0, usize::saturating_add)
    }

    fn scale(&self) -> f32 {
        (self.fft_len as f32).sqrt().recip()
    }
}

/// An [`Ofdm`] with its memory. The grid and the samples stay on the device between calls.
pub struct BoundOfdm {
    pipeline: Pipeline,
    buffers: Buffers,
    programs: [Program; 2],
}

impl BoundOfdm {
    /// Sets the grid.
    pub fn write_grid(&mut self, grid: &[Complex32]) -> Result<()> {
        write_all(&mut self.pipeline, "grid values", self.buffers.grid, grid)
    }

    /// Sets the samples.
    pub fn write_samples(&mut self, samples: &[Complex32]) -> Result<()> {
        write_all(&mut self.pipeline, "samples", self.buffers.samples, samples)
    }

    /// Starts making the samples from the grid. A GPU returns at once, and keeps calls in order.
    pub fn modulate(&mut self) -> Result<()> {
        self.pipeline.submit(0, self.programs[0])
    }

    /// Starts making the grid from the samples.
    pub fn demodulate(&mut self) -> Result<()> {
        self.pipeline.submit(0, self.programs[1])
    }

    /// Waits for the work that was started.
    pub fn wait(&mut self) -> Result<()> {
        self.pipeline.wait(0)
    }

    /// Waits, and gets the grid.
    pub fn read_grid(&mut self, grid: &mut [Complex32]) -> Result<()> {
        read_all(&mut self.pipeline, "grid values", self.buffers.grid, grid)
    }

    /// Waits, and gets the samples.
    pub fn read_samples(&mut self, samples: &mut [Complex32]) -> Result<()> {
        read_all(&mut self.pipeline, "samples", self.buffers.samples, samples)
    }
}

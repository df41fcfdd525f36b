//! Stored samples (ci8, cu8, ci16, cf32) to floats, with one row for each antenna.
//!
//! A value that is NaN, infinite or past ±10¹² becomes zero.

pub(crate) mod cpu;
mod cuda;
#[cfg(test)]
mod reference;
#[cfg(test)]
mod tests;

use num_complex::Complex32;

use super::check_len;
use crate::error::{Result, ensure};
use crate::pipeline::{BoundPlan, Buf, Planner, Program, Stage};
use crate::{Device, Plan, SampleFormat, Target};

const VALUES_MAX: usize = 1 << 30;

/// A conversion of `[samples][antennas]` stored samples to `[antennas][samples]` floats.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Convert {
    format: SampleFormat,
    antennas: usize,
    samples: usize,
}

impl Convert {
    /// Antennas times samples must be from 1 to 2³⁰.
    pub const fn new(format: SampleFormat, antennas: usize, samples: usize) -> Self {
        Self { format, antennas, samples }
    }

    /// What it will need on `target`.
    pub fn plan(&self, target: &Target) -> Result<Plan> {
        Ok(self.describe(target)?.0)
    }

    /// Reserves all that it will ever need.
    pub fn bind(&self, device: &Device) -> Result<BoundConvert> {
        let (plan, raw, rows) = self.describe(&device.target())?;
        Ok(BoundConvert { pipeline: plan.reserve(device)?, raw, rows })
    }

    fn describe(&self, target: &Target) -> Result<(Plan, Buf<u8>, Buf<Complex32>)> {
        let values = self.antennas.saturating_mul(self.samples);
        ensure!(
            (1..=VALUES_MAX).contains(&values),
            "cannot convert {} antennas × {} samples: the product must be from 1 to 2^30",
            self.antennas,
            self.samples
        );
        let mut planner = Planner::new(target);
        let raw = planner.input_buf("stored samples", values * self.format.bytes());
        let rows = planner.output_buf("samples", values);
        planner.stage(self.stage(raw, rows));
        Ok((planner.finish()?, raw, rows))
    }

    pub(crate) fn stage(&self, raw: Buf<u8>, rows: Buf<Complex32>) -> Stage {
        let Self { format, antennas, samples } = *self;
        let values = antennas * samples;
        assert!(raw.len() == values * format.bytes() && rows.len() == values);
        let stage = Stage::new("convert").cost(2 * values, raw.len() + 8 * values);
        stage.reads(raw).writes(rows).cuda(cuda::launch(self, raw, rows)).cpu(move |scope| {
            let (isa, raw) = (scope.isa(), scope.read(raw));
            let rows = scope.write(rows).chunks_exact_mut(samples).enumerate();
            scope.for_each(rows, |(antenna, row)| {
                cpu::gather(isa, format, raw, antennas, antenna, row)
            });
        })
    }
}

/// A [`Convert`] with its memory.
pub struct BoundConvert {
    pipeline: BoundPlan,
    raw: Buf<u8>,
    rows: Buf<Complex32>,
}

impl BoundConvert {
    /// Converts `raw` on the device, and lends the result.
    pub fn run(&mut self, raw: &[u8]) -> Result<&[Complex32]> {
        check_len("bytes", raw.len(), self.raw.len())?;
        self.pipeline.upload(0, self.raw, raw)?;
        self.pipeline.run(0, Program::FIRST)?;
        Ok(self.pipeline.read(0, self.rows))
    }
}

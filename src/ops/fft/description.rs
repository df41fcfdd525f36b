//! What is transformed, whichever device does it.

use crate::error::{Result, ensure};
use crate::pipeline::Stage;

/// The most points in one transform, and in a whole batch. cuFFT counts them in 32 bits.
const POINTS_MAX: usize = 1 << 27;
const BATCH_POINTS_MAX: usize = (1 << 31) - 1;

/// The sign of the exponent: negative going forward.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Forward,
    Inverse,
}

/// Which direction is divided by the number of points, N.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scaling {
    /// The inverse, as in NumPy.
    #[default]
    Inverse,
    /// The forward transform.
    Forward,
    /// Each by √N, which keeps power.
    Unitary,
    /// Neither, so that there and back multiplies by N.
    None,
}

/// A batch of transforms, each stored row by row. Bin 0 is DC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fft {
    pub(super) rows: usize,
    pub(super) columns: usize,
    pub(super) batch: usize,
    scaling: Scaling,
    pub(super) only_cufft: bool,
    pub(super) direction: Direction,
}

impl Fft {
    /// One transform of `len` points: at most 2²⁷.
    pub const fn new(len: usize) -> Self {
        Self::new_2d(1, len)
    }

    /// One transform of `rows × columns` points: at most 2²⁷.
    pub const fn new_2d(rows: usize, columns: usize) -> Self {
        // A single column is stored like a single row.
        let (rows, columns) = if columns == 1 { (1, rows) } else { (rows, columns) };
        Self {
            rows,
            columns,
            batch: 1,
            scaling: Scaling::Inverse,
            only_cufft: false,
            direction: Direction::Forward,
        }
    }

    /// This many transforms, one after the other: under 2³¹ points in all.
    #[must_use]
    pub const fn with_batch(self, batch: usize) -> Self {
        Self { batch, ..self }
    }

    /// The inverse transform, for a pipeline. Bound alone, an `Fft` has both directions.
    #[must_use]
    pub const fn inverse(self) -> Self {
        Self { direction: Direction::Inverse, ..self }
    }

    /// Chooses which direction is scaled.
    #[must_use]
    pub const fn with_scaling(self, scaling: Scaling) -> Self {
        Self { scaling, ..self }
    }

    /// Uses cuFFT on a GPU even for a size that has a kernel of our own: 2ᵏ or 3 · 2ᵏ points, from 16
    /// to 4,096 along a row and to 1,024 along a column.
    #[must_use]
    pub const fn with_cufft(self) -> Self {
        Self { only_cufft: true, ..self }
    }

    /// The number of values in the whole batch.
    pub const fn values(&self) -> usize {
        self.points().saturating_mul(self.batch)
    }

    pub(super) fn check(&self) -> Result<()> {
        ensure!(
            (1..=POINTS_MAX).contains(&self.points())
                && (1..=BATCH_POINTS_MAX).contains(&self.values()),
            "cannot transform {} of {} × {} points: one may have 1 to 2^27, and all under 2^31",
            self.batch,
            self.rows,
            self.columns
        );
        Ok(())
    }

    pub(super) fn bare_stage(&self) -> Stage {
        let passes = self.points().next_power_of_two().ilog2() as usize;
        Stage::new("fft").cost(5 * passes * self.values(), 16 * self.values())
    }

    pub(super) const fn points(&self) -> usize {
        self.rows.saturating_mul(self.columns)
    }

    pub(super) fn factor(&self, direction: Direction) -> f32 {
        match (self.scaling, direction) {
            (Scaling::Forward, Direction::Forward) | (Scaling::Inverse, Direction::Inverse) => {
                (self.points() as f64).recip() as f32
            }
            (Scaling::Unitary, _) => (self.points() as f64).sqrt().recip() as f32,
            _ => 1.0,
        }
    }
}

/// Whether every prime factor is at most 7. Other lengths are padded inside both libraries.
pub(super) const fn is_smooth(mut len: usize) -> bool {
    let mut factor = 2;
    while factor <= 7 && len > 1 {
        if len.is_multiple_of(factor) { len /= factor } else { factor += 1 }
    }
    len <= 1
}

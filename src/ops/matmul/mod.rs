//! Batches of complex matrix products, with NumPy's broadcasting. Made for many small matrices.
//!
//! An operand that is broadcast is read again and never copied, so the arena holds only the two
//! operands and the product.
//!
//! ```
//! use arenaphy::ops::matmul::Matmul;
//!
//! // One 8 × 2 precoder for 200 channels of 4 × 8.
//! let matmul = Matmul::new(&[200, 4, 8], &[8, 2])?;
//! assert_eq!(matmul.product_shape(), [200, 4, 2]);
//! # Ok::<(), arenaphy::Error>(())
//! ```

mod cpu;
mod cuda;
#[cfg(test)]
mod reference;
#[cfg(test)]
mod tests;

use num_complex::Complex32;

use super::{read_all, write_all};
use crate::error::{Result, ensure};
use crate::pipeline::{Buf, Pipeline, Planner, Program, Stage};
use crate::{Device, Plan, Target};

const RANK_MAX: usize = 10;
/// Kernels count rows in 32 bits.
const VALUES_MAX: usize = (1 << 31) - 1;

/// A direction in which the product's rows are counted: batch dimensions that can be walked as one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Axis {
    size: usize,
    /// In rows of the left operand; 0 where it is broadcast.
    left_stride: usize,
    /// In matrices of the right operand; 0 where it is broadcast.
    right_stride: usize,
}

/// The product of `[.., rows, inner]` and `[.., inner, columns]`, each stored row by row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Matmul {
    left_len: usize,
    right_len: usize,
    product_shape: Vec<usize>,
    inner: usize,
    columns: usize,
    /// Fastest first.
    axes: Vec<Axis>,
}

#[derive(Clone, Copy)]
struct Buffers {
    left: Buf<Complex32>,
    right: Buf<Complex32>,
    product: Buf<Complex32>,
}

impl Matmul {
    /// Each shape has 2 to 10 dimensions. The operands and the product have under 2³¹ values each.
    pub fn new(left: &[usize], right: &[usize]) -> Result<Self> {
        let ranks_fit = [left, right].iter().all(|shape| (2..=RANK_MAX).contains(&shape.len()));
        ensure!(ranks_fit, "cannot multiply {left:?} by {right:?}: each needs 2 to 10 dimensions");
        let from_end = |shape: &[usize], back: usize| *shape.iter().rev().nth(back).unwrap_or(&1);
        let (inner, columns) = (from_end(left, 0), from_end(right, 0));
        ensure!(
            inner == from_end(right, 1),
            "cannot multiply {left:?} by {right:?}: {inner} columns do not meet {} rows",
            from_end(right, 1)
        );
        let (left_len, right_len) = (values(left)?, values(right)?);

        // A matrix's own rows are one more dimension along which the right operand is broadcast.
        let batch = (2..left.len().max(right.len()))
            .map(|back| (from_end(left, back), from_end(right, back)));
        let (mut product_shape, mut axes) = (vec![columns], Vec::<Axis>::new());
        let (mut left_rows, mut right_matrices) = (1, 1);
        for (left_size, right_size) in [(from_end(left, 1), 1)].into_iter().chain(batch) {
            ensure!(
                left_size == right_size || left_size.min(right_size) == 1,
                "cannot broadcast {left:?} with {right:?}: {left_size} and {right_size} differ, and neither is 1"
            );
            let size = left_size.max(right_size);
            product_shape.insert(0, size);
            let left_stride = if left_size > 1 { left_rows } else { 0 };
            let right_stride = if right_size > 1 { right_matrices } else { 0 };
            match axes.last_mut() {
                _ if size == 1 => {}
                Some(last)
                    if (last.left_stride * last.size, last.right_stride * last.size)
                        == (left_stride, right_stride) =>
                {
                    last.size *= size
                }
                _ => axes.push(Axis { size, left_stride, right_stride }),
            }
            left_rows *= left_size;
            right_matrices *= right_size;
        }
        values(&product_shape)?;
        Ok(Self { left_len, right_len, product_shape, inner, columns, axes })
    }

    /// `[.., rows, columns]`.
    pub fn product_shape(&self) -> &[usize] {
        &self.product_shape
    }

    /// What it will need on `target`.
    pub fn plan(&self, target: &Target) -> Result<Plan> {
        Ok(self.describe(target)?.0)
    }

    /// Reserves all that it will ever need.
    pub fn bind(&self, device: &Device) -> Result<BoundMatmul> {
        let (plan, buffers) = self.describe(&device.target())?;
        Ok(BoundMatmul { pipeline: plan.bind(device)?, buffers })
    }

    fn describe(&self, target: &Target) -> Result<(Plan, Buffers)> {
        let mut planner = Planner::new(target, 1);
        let product_len = self.product_shape.iter().product();
        let buffers = Buffers {
            left: planner.kept("left operand", self.left_len),
            right: planner.kept("right operand", self.right_len),
            product: planner.kept("product", product_len),
        };
        let stage = Stage::new("matmul").cost(
            product_len.saturating_mul(8 * self.inner),
            8 * (self.left_len + self.right_len + product_len),
        );
        let stage = match target.gpu {
            Some(gpu) => stage.cuda(cuda::launch(self, buffers, &mut planner, gpu)),
            None => cpu::add(self.clone(), buffers, stage),
        };
        planner.stage(stage);
        Ok((planner.finish()?, buffers))
    }
}

fn values(shape: &[usize]) -> Result<usize> {
    let count = shape.iter().fold(1, |count: usize, &size| count.saturating_mul(size));
    ensure!(
        (1..=VALUES_MAX).contains(&count),
        "cannot hold a {shape:?} array: it must have from 1 to under 2^31 values"
    );
    Ok(count)
}

/// A [`Matmul`] with its memory. The operands stay on the device between runs.
pub struct BoundMatmul {
    pipeline: Pipeline,
    buffers: Buffers,
}

impl BoundMatmul {
    /// Sets the left operand.
    pub fn write_left(&mut self, values: &[Complex32]) -> Result<()> {
        write_all(&mut self.pipeline, "left-hand values", self.buffers.left, values)
    }

    /// Sets the right operand.
    pub fn write_right(&mut self, values: &[Complex32]) -> Result<()> {
        write_all(&mut self.pipeline, "right-hand values", self.buffers.right, values)
    }

    /// Starts the multiplication. A GPU returns at once.
    pub fn run(&mut self) -> Result<()> {
        self.pipeline.submit(0, Program::FIRST)
    }

    /// Waits for the runs that were started.
    pub fn wait(&mut self) -> Result<()> {
        self.pipeline.wait(0)
    }

    /// Waits, and gets the product.
    pub fn read(&mut self, values: &mut [Complex32]) -> Result<()> {
        read_all(&mut self.pipeline, "values", self.buffers.product, values)
    }
}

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

use super::check_size;
use crate::error::{Result, ensure};
use crate::pipeline::{Buf, Operand, Operator, Planner, Stage, Tensor, Tile};

const RANK_MAX: usize = 10;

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
///
/// The operands are the complex arrays `left` and `right`, and the output `product`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Matmul {
    /// All three have the same rank.
    left_shape: Vec<usize>,
    right_shape: Vec<usize>,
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
        check_size(left).and(check_size(right))?;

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
        check_size(&product_shape)?;
        let [left_shape, right_shape] = [left, right]
            .map(|shape| [&vec![1; product_shape.len() - shape.len()], shape].concat());
        Ok(Self { left_shape, right_shape, product_shape, inner, columns, axes })
    }

    /// `[.., rows, columns]`.
    pub fn product_shape(&self) -> &[usize] {
        &self.product_shape
    }
}

impl Operator for Matmul {
    type Inputs = (Tensor<Complex32>, Tensor<Complex32>);
    type Outputs = Tensor<Complex32>;

    fn operands(&self) -> Result<Vec<Operand>> {
        let batch_axes = self.product_shape.len() - 2;
        Ok(vec![
            Operand::complex("left", &self.left_shape).item_axes(batch_axes + 1),
            Operand::complex("right", &self.right_shape).item_axes(batch_axes),
            Operand::complex("product", &self.product_shape).item_axes(batch_axes + 1).output(),
        ])
    }

    fn build(
        &self,
        planner: &mut Planner,
        inputs: Self::Inputs,
        product: Self::Outputs,
    ) -> Result<()> {
        let [left, right, product] = [inputs.0, inputs.1, product].map(|it| it.flat());
        let flops = product.len().saturating_mul(8 * self.inner);
        let stage =
            Stage::new("matmul").cost(flops, 8 * (left.len() + right.len() + product.len()));
        let buffers = Buffers { left, right, product };
        let stage = match planner.target().gpu {
            Some(gpu) => stage.cuda(cuda::launch(self, buffers, planner, gpu)),
            None => cpu::add(self.clone(), buffers, stage),
        };
        planner.stage(stage);
        Ok(())
    }
}

impl Tile for Matmul {
    fn tile(&self, items: &[usize]) -> Result<Self> {
        let (mut left, mut right) = (self.left_shape.clone(), self.right_shape.clone());
        let batch = &items[..items.len() - 1];
        for (size, &most) in left.iter_mut().zip(items).chain(right.iter_mut().zip(batch)) {
            *size = most.min(*size);
        }
        Self::new(&left, &right)
    }
}

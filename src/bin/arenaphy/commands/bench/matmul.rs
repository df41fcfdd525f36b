//! `bench matmul`.

use arenaphy::ops::matmul::Matmul;
use clap::Args;

use super::shape::Shape;
use super::{Bench, operator};
use crate::error::Result;

#[derive(Args)]
pub(super) struct Arguments {
    /// The left operand: ...xROWSxINNER
    #[arg(long, default_value = "200x8x8")]
    shape: Shape,
    /// The right operand: ...xINNERxCOLUMNS [default: the left one's, transposed]
    #[arg(long, value_name = "SHAPE")]
    by: Option<Shape>,
}

pub(super) fn run(Arguments { shape: Shape(left), by }: &Arguments, bench: &Bench) -> Result<()> {
    let mut transposed = left.clone();
    transposed[left.len().saturating_sub(2)..].reverse();
    let job = Matmul::new(left, by.as_ref().map_or(&transposed, |right| &right.0))?;
    operator::run(&job, job.product_shape().iter().product(), bench)
}

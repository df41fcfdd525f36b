//! `bench mmse`, `bench zf` and `bench mf`.

use clap::Args;

use super::shape::Shape;
use super::{Bench, operator};
use crate::error::Result;
use crate::ops::equalize::{Detector, Equalize};

#[derive(Args)]
pub(super) struct Arguments {
    /// BATCHxANTENNASxSTREAMS
    #[arg(long, default_value = "1000x16x4")]
    shape: Shape,
}

pub(super) fn run(detector: Detector, arguments: &Arguments, bench: &Bench) -> Result<()> {
    let [batch, antennas, streams] = arguments.shape.named(["batch", "antennas", "streams"])?;
    operator::run(&Equalize::new(batch, antennas, streams).with_detector(detector), batch, bench)
}

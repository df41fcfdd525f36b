//! `bench mmse`, and the other detectors.

use arenaphy::config::DetectorTable;
use arenaphy::ops::demap::Modulation;
use arenaphy::ops::equalize::{Detector, Equalize};
use arenaphy::ops::search::Detect;
use clap::Args;

use super::shape::Shape;
use super::{Bench, operator};
use crate::error::Result;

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

#[derive(Args)]
pub(super) struct SearchArguments {
    /// BATCHxANTENNASxSTREAMS
    #[arg(long, default_value = "45864x4x4")]
    shape: Shape,
    /// bpsk, qpsk, qam16, qam64 or qam256
    #[arg(long, default_value = "qam16")]
    modulation: Modulation,
    /// The paths that K-best keeps [default: 16]
    #[arg(short, long)]
    k: Option<usize>,
}

pub(super) fn search(detector: Detector, arguments: &SearchArguments, bench: &Bench) -> Result<()> {
    let [batch, antennas, streams] = arguments.shape.named(["batch", "antennas", "streams"])?;
    let mut table = DetectorTable::default();
    (table.kind, table.k) = (detector, arguments.k);
    let search = table.search()?.expect("it is not linear");
    operator::run(
        &Detect::new(search, batch, antennas, streams, arguments.modulation),
        batch,
        bench,
    )
}

//! `bench ofdm`.

use arenaphy::ops::ofdm::Ofdm;
use clap::Args;

use super::shape::Shape;
use super::{Bench, operator};
use crate::error::{Result, ensure};

const SYMBOLS_MAX: usize = 1 << 16;

#[derive(Args)]
pub(super) struct Arguments {
    /// ANTENNASxSYMBOLSxPOINTS; as in 5G, the prefix is 9/128 of the points, and 80 % are used
    #[arg(long, default_value = "4x14x4096")]
    shape: Shape,
    /// Modulate, in place of demodulating
    #[arg(long)]
    modulate: bool,
    /// Use cuFFT between two kernels, in place of one fused kernel
    #[arg(long)]
    cufft: bool,
}

pub(super) fn run(arguments: &Arguments, bench: &Bench) -> Result<()> {
    let [antennas, symbols, points] = arguments.shape.named(["antennas", "symbols", "points"])?;
    ensure!(symbols <= SYMBOLS_MAX, "{symbols} symbols are too many: give at most {SYMBOLS_MAX}");
    let frame = if arguments.modulate { Ofdm::modulator } else { Ofdm::demodulator };
    let edge = (points / 5 * 2) as i32;
    let job = frame(points, &vec![points.saturating_mul(9) / 128; symbols]);
    let job = job.with_bins(edge.saturating_neg()..edge.max(1)).with_batch(antennas);
    let job = if arguments.cufft { job.with_cufft() } else { job };
    operator::run(&job, antennas.saturating_mul(symbols).saturating_mul(points), bench)
}

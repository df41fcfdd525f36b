//! `bench ldpc`.

use arenaphy::memory::{ByteSize, Known};
use arenaphy::ops::ldpc::{
    BaseGraph, BoundDecoder, Code, Decoder, LLR_SCALE, Outcome, PUNCTURED_COLUMNS, encode_in_place,
};
use clap::Args;

use super::timing::{Bench, Timed, rounded};
use crate::commands::shared::count;
use crate::error::{Result, ensure};

#[derive(Args)]
pub(super) struct Arguments {
    /// The base graph: 1 or 2
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = count(2))]
    graph: usize,
    /// The lifting size
    #[arg(long, value_name = "Z", default_value_t = 384)]
    lifting: usize,
    /// The code rate, from 1/3 (graph 1) or 1/5 (graph 2) [default: the core's, 11/12 or 5/6]
    #[arg(long, value_name = "R")]
    rate: Option<f64>,
    /// Codewords in one run
    #[arg(long, value_name = "N", default_value_t = 1)]
    batch: usize,
    /// The most iterations
    #[arg(long, value_name = "N", default_value_t = 6)]
    iterations: usize,
    /// Sends codewords as ±1 at this SNR, stops early and counts errors [default: noise, with every
    /// iteration run]
    #[arg(long, value_name = "DB", allow_negative_numbers = true)]
    snr: Option<f32>,
}

impl Timed for BoundDecoder {
    fn start(&mut self) -> Result<()> {
        self.run()
    }

    fn wait(&mut self) -> Result<()> {
        Self::wait(self)
    }
}

pub(super) fn run(arguments: &Arguments, bench: &Bench) -> Result<()> {
    let &Arguments { graph, lifting, rate, batch, iterations, snr } = arguments;
    let code = Code::new(if graph == 1 { BaseGraph::One } else { BaseGraph::Two }, lifting)?;
    let sent = sent_bits(code, rate)?;
    ensure!(snr.is_none_or(|snr| snr.abs() <= 100.0), "--snr must be from -100 to 100 dB");
    let decoder = Decoder::new(code, sent)
        .with_batch(batch)
        .with_iterations(iterations)
        .with_early_stop(snr.is_some());
    let message_bytes = decoder.message_bytes();
    let held =
        ByteSize(batch.saturating_mul(sent + 2 * message_bytes + size_of::<Outcome>()) as u64);
    let plan = decoder.plan(&bench.target.clone().with_item("test data", held, Known::Exact))?;
    plan.check()?;
    let mut bound = decoder.bind(&bench.device)?;
    let (llrs, messages) = transmit(code, sent, batch, snr);
    bound.write(&llrs)?;

    let mut summary = bench.time(&plan, batch * code.message_bits(), &mut bound)?;
    if snr.is_some() {
        let (mut decoded, mut outcomes) =
            (vec![0; messages.len()], vec![Outcome::default(); batch]);
        bound.read(&mut decoded, &mut outcomes)?;
        let total: usize = outcomes.iter().map(|outcome| outcome.iterations()).sum();
        summary.extra.insert("mean_iterations".into(), rounded(total as f64 / batch as f64));
        let pairs = decoded.chunks(message_bytes).zip(messages.chunks(message_bytes));
        summary.extra.insert("block_errors".into(), pairs.filter(|(a, b)| a != b).count().into());
        // The plan counts the operations of every iteration.
        summary.extra.remove("gflop_per_s");
    }
    bench.print(&summary)
}

fn sent_bits(code: Code, rate: Option<f64>) -> Result<usize> {
    let Some(rate) = rate else { return Ok(code.message_bits() + 2 * code.lifting()) };
    let lowest = code.message_bits() as f64 / code.sendable_bits() as f64;
    // A third may be typed as 0.33.
    ensure!((lowest - 0.005..1.0).contains(&rate), "--rate must be from {lowest:.2} to under 1");
    Ok(((code.message_bits() as f64 / rate).round() as usize).min(code.sendable_bits()))
}

/// The LLRs of random codewords, and their packed messages. Without an SNR they are all noise.
fn transmit(code: Code, sent: usize, batch: usize, snr_db: Option<f32>) -> (Vec<i8>, Vec<u8>) {
    let mut rng = fastrand::Rng::with_seed(1);
    let (mut llrs, mut codeword) =
        (Vec::with_capacity(batch * sent), vec![0; code.codeword_bits()]);
    let mut messages = Vec::with_capacity(batch * code.message_bits().div_ceil(8));
    let snr = 10f32.powf(snr_db.unwrap_or(0.0) / 10.0);
    let mean = if snr_db.is_some() { 2.0 * snr } else { 0.0 };
    for _ in 0..batch {
        let message = &mut codeword[..code.message_bits()];
        message.fill_with(|| rng.u8(..2));
        let byte = |bits: &[u8]| bits.iter().enumerate().map(|(n, bit)| bit << (7 - n)).sum::<u8>();
        messages.extend(message.chunks(8).map(byte));
        encode_in_place(code, &mut codeword);
        llrs.extend(codeword[PUNCTURED_COLUMNS * code.lifting()..][..sent].iter().map(|&bit| {
            let radius = (-8.0 * snr * (1.0 - rng.f32()).ln()).sqrt();
            let noise = radius * (std::f32::consts::TAU * rng.f32()).cos();
            (LLR_SCALE * (mean * (1.0 - 2.0 * f32::from(bit)) + noise)).round() as i8
        }));
    }
    (llrs, messages)
}

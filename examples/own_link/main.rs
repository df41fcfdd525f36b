//! A MIMO-OFDM receiver of your own design, composed in one arena: see `chain.rs`.
//!
//! `cargo run --release --example own_link` times it from samples in host memory to checked
//! messages there. `--to-llrs` times it up to the LLRs, on samples that are already on the device.

mod air;
mod chain;
#[path = "../support/mod.rs"]
mod support;

use arenaphy::Result;
use arenaphy::pipeline::Planner;

use crate::chain::{ANTENNAS, CODEWORDS, SAMPLES, SENT_BITS};
use crate::support::{Options, Report};

fn main() -> std::process::ExitCode {
    support::main(
        |options| if options.flag("--to-llrs") { detect(options) } else { receive(options) },
    )
}

fn receive(options: &Options) -> Result<Report> {
    let (air, device) = (air::transmit()?, &options.device);
    let mut planner = Planner::new(&device.target());
    let samples = planner.input("samples", &[SAMPLES, ANTENNAS])?;
    let llrs = chain::detect(&mut planner, samples)?;
    let results = chain::decode(&mut planner, llrs)?;
    let (messages, passed) = planner.output(results)?;
    let plan = planner.finish()?;
    eprintln!("{plan}");

    let mut pipeline = plan.bind(device)?;
    pipeline.input(samples)?.copy_from_slice(&air.samples);
    let timing = support::time(options, || pipeline.run())?;
    let is_correct =
        pipeline.output(passed)? == [1; CODEWORDS] && pipeline.output(messages)? == air.messages;
    Ok(Report::new(device, &pipeline, timing, is_correct))
}

fn detect(options: &Options) -> Result<Report> {
    let (air, device) = (air::transmit()?, &options.device);
    let mut planner = Planner::new(&device.target());
    let samples = planner.persistent("samples", &[SAMPLES, ANTENNAS])?;
    let llrs = planner.persistent::<i8>("LLRs", &[CODEWORDS, SENT_BITS])?;
    let detected = chain::detect(&mut planner, samples)?;
    planner.assign(llrs, detected)?;

    let mut pipeline = planner.finish()?.bind(device)?;
    pipeline.write(samples, &air.samples)?;
    let timing = support::time(options, || pipeline.run())?;
    let mut values = vec![0; llrs.values()];
    pipeline.read(llrs, &mut values)?;
    let errors =
        values.iter().zip(&air.sent_bits).filter(|(llr, bit)| u8::from(**llr < 0) != **bit);
    Ok(Report::new(device, &pipeline, timing, errors.count() < values.len() / 1000))
}

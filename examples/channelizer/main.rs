//! A stream into 64 channels, the spectrogram of each, and a model that says what each holds.
//!
//! `cargo run --release --example channelizer` times a block of 262,144 samples, from host memory
//! to the model's scores there.

#[path = "../support/mod.rs"]
mod support;

use std::f32::consts::TAU;

use arenaphy::nn::{self, Model};
use arenaphy::ops::channelize::Channelize;
use arenaphy::ops::fft::{Fft, Scaling};
use arenaphy::ops::spectrogram::Spectrogram;
use arenaphy::pipeline::Planner;
use arenaphy::{Complex32, Device, Result};

use crate::support::{Options, Report};

const CHANNELS: usize = 64;
/// The samples of each channel in a block.
const STEPS: usize = 4096;
const BLOCK: usize = CHANNELS * STEPS;

/// In the order of the model's scores.
#[derive(Clone, Copy, PartialEq)]
enum Signal {
    Noise,
    Tone,
    Wideband,
}

fn sent(channel: usize) -> Signal {
    [Signal::Tone, Signal::Noise, Signal::Wideband, Signal::Noise, Signal::Noise][channel % 5]
}

fn main() -> std::process::ExitCode {
    support::main(run)
}

fn run(options: &Options) -> Result<Report> {
    let (block, device) = (band()?, &options.device);
    let mut planner = Planner::new(&device.target());
    let samples = planner.input::<Complex32>("samples", &[BLOCK])?;
    let channels = planner.add(Channelize::new(CHANNELS, BLOCK), samples)?;
    let spectrogram = Spectrogram::new(64, STEPS).with_batch(CHANNELS).in_decibels();
    let spectrograms = planner.add(spectrogram, channels.permute(&[1, 0])?)?;

    let model = Model::from_bytes(include_bytes!("detector.onnx").to_vec())?;
    let shapes = nn::Options::new().with_shape("spectrograms", spectrograms.shape());
    let detector = model.operator(&shapes, planner.target())?;
    let scores = planner.add(detector, vec![spectrograms.into()])?[0].typed::<f32>()?;
    let scores = planner.output(scores)?;
    let plan = planner.finish()?;
    eprintln!("{plan}");

    let mut pipeline = plan.bind(device)?;
    pipeline.input(samples)?.copy_from_slice(&block);
    // The first block fills the filters' history.
    pipeline.run()?;
    let timing = support::time(options, || pipeline.run())?;
    let mut found = pipeline.output(scores)?.chunks(3).enumerate();
    let is_correct = found.all(|(channel, scores)| scores[sent(channel) as usize] > 0.9);
    Ok(Report::new(device, &pipeline, timing, is_correct))
}

/// One block that joins up with itself, made from its spectrum. The noise is at −40 dB.
fn band() -> Result<Vec<Complex32>> {
    let (noise, mut rng) = ((1e-4 / BLOCK as f32).sqrt(), fastrand::Rng::with_seed(1));
    let mut values = Vec::from_iter((0..BLOCK).map(|bin| {
        let from_edge = (bin + STEPS / 2) % BLOCK;
        let amplitude = match (sent(from_edge / STEPS), from_edge % STEPS) {
            (Signal::Tone, 2500) => 0.02,
            (Signal::Wideband, 820..3276) => 10.0 * noise,
            _ => noise,
        };
        Complex32::from_polar(amplitude, TAU * rng.f32())
    }));
    let mut fft = Fft::new(BLOCK).with_scaling(Scaling::None).bind(&Device::cpu())?;
    fft.write(&values)?;
    fft.inverse()?;
    fft.read(&mut values)?;
    Ok(values)
}

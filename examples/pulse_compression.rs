//! Radar pulse compression: an FFT, a matched filter and the inverse, in place on 4096 × 4096 samples.
//!
//! ```sh
//! cargo run --release --example pulse_compression -- --device cuda
//! ```
//!
//! The planner fuses the three steps, so the 128 MiB of samples are read once and written once.
//! With `--cufft`, a GPU uses cuFFT for the transforms: three passes, still in place.

mod support;

use std::f64::consts::PI;
use std::process::ExitCode;

use arenaphy::ops::fft::{Fft, Scaling};
use arenaphy::ops::math::Math;
use arenaphy::pipeline::{Planner, Tensor};
use arenaphy::{Complex32, Result};
use support::{Options, Report};

const PULSES: usize = 4096;
const SAMPLES: usize = 4096;
/// The square root of `SAMPLES`: how far compression raises an echo's amplitude.
const GAIN: f32 = 64.0;

fn main() -> ExitCode {
    support::main(|options: &Options| {
        let mut planner = Planner::new(&options.device.target());
        let echoes = compress_in_place(&mut planner, options.flag("--cufft"))?;
        let mut pipeline = planner.finish()?.bind(&options.device)?;

        // One pulse at a time, so that the host never holds a second copy of the data.
        let chirp = Vec::from_iter((0..SAMPLES).map(|n| phasor(sweep(n))));
        let mut row = vec![Complex32::ZERO; SAMPLES];
        for pulse in 0..PULSES {
            row.fill(Complex32::ZERO);
            for (delay, amplitude) in targets(pulse) {
                for (n, sent) in chirp.iter().enumerate() {
                    row[(n + delay) % SAMPLES] += amplitude * sent;
                }
            }
            pipeline.write(echoes.index(0, pulse)?, &row)?;
        }
        pipeline.run()?;

        // Each echo must now be a single sample at its delay, with nothing anywhere else.
        let mut is_correct = true;
        for pulse in 0..PULSES {
            pipeline.read(echoes.index(0, pulse)?, &mut row)?;
            for (delay, amplitude) in targets(pulse) {
                row[delay] -= amplitude * GAIN;
            }
            is_correct &= row.iter().all(|error| error.norm_sqr() < 1e-6);
        }

        // The filter keeps the power, so it can run on its own result any number of times.
        let timing = support::time(options, || pipeline.run())?;
        Ok(Report::new(&options.device, &pipeline, timing, is_correct))
    })
}

/// Plans the pipeline, and gives the tensor that it works on.
fn compress_in_place(planner: &mut Planner, uses_cufft: bool) -> Result<Tensor<Complex32>> {
    let echoes = planner.persistent::<Complex32>("echoes", &[PULSES, SAMPLES])?;
    // The spectrum of this chirp is another chirp, here with a magnitude of 1.
    let response = planner.constant::<Complex32>("response", &[SAMPLES], |bins| {
        for (bin, value) in bins.iter_mut().enumerate() {
            *value = phasor(PI / 4.0 - sweep(bin));
        }
    })?;

    // The filter does the scaling, for which cuFFT would need a pass of its own.
    let fft = Fft::new(SAMPLES).with_batch(PULSES).with_scaling(Scaling::None);
    let fft = if uses_cufft { fft.with_cufft() } else { fft };
    let spectrum = planner.add(fft, echoes)?;
    let filtered = planner.eval("filtered", spectrum * response.conj() * (1.0 / SAMPLES as f32))?;
    let compressed = planner.add(fft.inverse(), filtered)?;
    planner.assign(echoes, compressed)?;
    Ok(echoes)
}

/// The phase of a chirp that sweeps the whole band in one period, and then repeats.
fn sweep(n: usize) -> f64 {
    PI * (n * n) as f64 / SAMPLES as f64
}

fn phasor(radians: f64) -> Complex32 {
    Complex32::new(radians.cos() as f32, radians.sin() as f32)
}

/// The delay and the amplitude of each echo: one still, one moving away, and a faint one nearing.
fn targets(pulse: usize) -> [(usize, Complex32); 3] {
    let doppler = |radians_per_pulse: f64| phasor(radians_per_pulse * pulse as f64);
    [
        (300, Complex32::ONE),
        (1000 + pulse / 16, 0.5 * doppler(-0.2)),
        (3500 - pulse / 4, 0.01 * doppler(0.8)),
    ]
}

//! A pipeline of our own. Both `build.rs` and the program plan it with this function.

use arenaphy::ops::fft::Fft;
use arenaphy::ops::fir::Fir;
use arenaphy::ops::window::Window;
use arenaphy::pipeline::{Planner, Tensor};
use arenaphy::{Complex32, Plan, Result, Target};

const BLOCK: usize = 1 << 12;

/// Gives the plan, with its input and its output.
pub fn plan(target: &Target) -> Result<(Plan, [Tensor<Complex32>; 2])> {
    let mut planner = Planner::new(target);
    let samples = planner.input("samples", &[BLOCK])?;
    let halve = Fir::new(&Window::Hamming.low_pass(63, 0.25), BLOCK).with_decimation(2);
    let narrow = planner.add(halve, samples)?;
    let spectra = planner.add(Fft::new(64).with_batch(BLOCK / 128), narrow.reshape(&[BLOCK / 128, 64])?)?;
    let spectra = planner.output(spectra)?;
    Ok((planner.finish()?, [samples, spectra]))
}

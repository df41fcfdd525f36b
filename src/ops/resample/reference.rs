//! The definition: mix, then sum the impulse response at each output's exact time.

use std::f64::consts::TAU;

use num_complex::Complex64;

use super::Design;

pub(super) fn resample(design: &Design, input: &[Complex64], outputs: usize) -> Vec<Complex64> {
    let turns = f64::from(design.mixer_step) / 2f64.powi(32);
    let output = |index: usize| {
        let time = index as f64 * design.step as f64 / design.unit as f64;
        let near = (time as usize).saturating_sub(design.lead())..=time as usize + design.taps / 2;
        let term = |at: usize| {
            input[at]
                * Complex64::from_polar(design.response(at as f64 - time), TAU * turns * at as f64)
        };
        near.map(term).sum()
    };
    (0..outputs).map(output).collect()
}

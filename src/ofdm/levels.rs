//! Each antenna's DC offset and noise, so that neither hides a burst from the search.
//!
//! A few short runs of the searched samples are enough for that. The decoder measures both again.

use num_complex::Complex32;

use crate::device::cpu::{Isa, inner};
use crate::ops::convert::cpu::gather;
use crate::ops::correlate::Level;
use crate::sample::Input;

const RUN: usize = 32;
/// Pairs of runs, one symbol apart. The first lies in the training of a burst that follows at once.
const PAIRS: usize = 4;
/// Noise is never taken for less than this share of an antenna's power.
const NOISE_FLOOR: f32 = 1e-3;
/// Variation below this share of the DC's power is rounding error: the antenna is dead.
const DEAD_BELOW: f32 = 1e-11;

/// Sets the levels that take the DC out of `raw` and make every antenna's noise equal.
pub(super) fn measure(isa: Isa, input: Input, raw: &[u8], fft_size: usize, levels: &mut [Level]) {
    let Some(last_start) = (raw.len() / input.stride()).checked_sub(fft_size + RUN) else {
        return levels.fill(Level { dc: Complex32::ZERO, gain: 1.0 });
    };
    let pitch = last_start / PAIRS;
    for (antenna, level) in levels.iter_mut().enumerate() {
        let mut means = [[Complex32::ZERO; 2]; PAIRS];
        let (mut energy, mut noise) = (0.0, f32::INFINITY);
        for (pair, means) in means.iter_mut().enumerate() {
            let mut runs = [[Complex32::ZERO; RUN]; 2];
            for (index, run) in runs.iter_mut().enumerate() {
                let raw = &raw[(pair * pitch + index * fft_size) * input.stride()..];
                gather(isa, input.format, raw, input.antennas, antenna, run);
                means[index] = centre(run);
            }
            let both = 0.5 * inner(isa, runs.as_flattened(), runs.as_flattened()).re;
            // The quietest pair, less what repeats in it, is the nearest to noise alone.
            noise = noise.min(both - inner(isa, &runs[0], &runs[1]).norm());
            energy += both / PAIRS as f32;
        }
        let means = means.as_flattened_mut();
        let mean = centre(means);
        let scatter = inner(isa, means, means).re / means.len() as f32;
        let power = energy / RUN as f32 + scatter;
        let is_alive = power > (DEAD_BELOW * mean.norm_sqr()).max(1e-34);
        let noise = (noise / RUN as f32).max(NOISE_FLOOR * power);
        *level = Level {
            // A mean that the runs do not agree on is the signal's own.
            dc: if mean.norm_sqr() > scatter { mean } else { Complex32::ZERO },
            gain: if is_alive { noise.sqrt().recip() } else { 0.0 },
        };
    }
}

/// Subtracts the mean, and gives it.
fn centre(values: &mut [Complex32]) -> Complex32 {
    let mean = values.iter().sum::<Complex32>() / values.len() as f32;
    values.iter_mut().for_each(|value| *value -= mean);
    mean
}

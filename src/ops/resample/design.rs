//! The filter, and the arithmetic of positions. That is in whole numbers, so nothing drifts.

use std::f64::consts::PI;

use crate::error::{Result, ensure};
use crate::ops::window::Window;

const RATIO_MAX: f64 = 64.0;
/// The filter's length in samples of the lower rate, and the shape of its Kaiser window.
const SPAN: f64 = 42.0;
const BETA: f64 = 7.1;
/// Times between samples of the lower rate that get a filter of their own. Rates with no small
/// common divisor take the nearest, which leaves an error of −56 dB at the band's edge.
const PHASES_MAX: f64 = 512.0;
/// Filters are whole vectors of complex samples.
const TAP_MULTIPLE: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Design {
    /// Outputs are `step / unit` inputs apart. Positions count in `1 / unit` inputs.
    pub step: u64,
    pub unit: u64,
    pub taps: usize,
    pub phases: usize,
    /// The mixer's turn for each input, in 2⁻³² turns.
    pub mixer_step: u32,
}

impl Design {
    pub(crate) fn new(from_hz: f64, to_hz: f64, offset_hz: f64) -> Result<Self> {
        let ratio = from_hz / to_hz;
        ensure!(
            [from_hz, to_hz].iter().all(|rate| (1e3..=1e10).contains(rate))
                && (RATIO_MAX.recip()..=RATIO_MAX).contains(&ratio),
            "cannot resample from {from_hz} Hz to {to_hz} Hz: rates must be from 1 kHz to 10 GHz, \
             and differ by a factor of at most {RATIO_MAX}"
        );
        ensure!(
            offset_hz.abs() <= from_hz / 2.0,
            "an offset of {offset_hz} Hz is outside an input of {from_hz} Hz: use at most half that"
        );
        let (from, to) = (from_hz.round() as u64, to_hz.round() as u64);
        let common = greatest_common_divisor(from, to);
        let (step, unit, stretch) = (from / common, to / common, ratio.max(1.0));
        let taps = if from == to { 1 } else { (SPAN * stretch).ceil() as usize };
        Ok(Self {
            step,
            unit,
            taps: taps.next_multiple_of(TAP_MULTIPLE),
            phases: unit.min((PHASES_MAX / stretch).ceil() as u64) as usize,
            mixer_step: (-offset_hz / from_hz * 2f64.powi(32)).round() as i64 as u32,
        })
    }

    /// `[phases + 1][taps][2]`: each tap twice, for a sample's two parts.
    pub(crate) fn table_len(&self) -> usize {
        (self.phases + 1) * self.taps * 2
    }

    pub(crate) fn fill(&self, table: &mut [f32]) {
        for (phase, row) in table.chunks_mut(2 * self.taps).enumerate() {
            let centre = self.lead() as f64 + phase as f64 / self.phases as f64;
            for (tap, pair) in row.chunks_mut(2).enumerate() {
                pair.fill(self.response(tap as f64 - centre) as f32);
            }
        }
    }

    /// The impulse response, at a time in inputs.
    pub(super) fn response(&self, time: f64) -> f64 {
        let width = (self.unit as f64 / self.step as f64).min(1.0);
        let angle = PI * width * time;
        let sinc = if angle == 0.0 { 1.0 } else { angle.sin() / angle };
        width * sinc * Window::Kaiser(BETA).at(2.0 * time / self.taps as f64)
    }

    /// The taps before the filter's centre.
    pub(crate) fn lead(&self) -> usize {
        self.taps / 2 - 1
    }

    /// The number of outputs that come before input `sample`.
    pub(crate) fn outputs_before(&self, sample: u64) -> u64 {
        let outputs = (u128::from(sample) * u128::from(self.unit)).div_ceil(self.step.into());
        outputs.try_into().unwrap_or(u64::MAX)
    }

    /// The input that is nearest to output `sample`.
    pub(crate) fn input_at(&self, sample: u64) -> u64 {
        let position = u128::from(sample) * u128::from(self.step) + u128::from(self.unit / 2);
        (position / u128::from(self.unit)).try_into().unwrap_or(u64::MAX)
    }
}

/// Where a stream stands against the buffer that holds its latest inputs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock {
    pub design: Design,
    /// The inputs in the buffer.
    pub held: usize,
    /// The position of the next output's first tap.
    pub first: u64,
    /// The number of the buffer's first input, for the mixer.
    pub first_input: u32,
}

impl Clock {
    /// For a stream that begins at input `sample`. The buffer must hold zeros.
    pub(crate) fn at(design: Design, sample: u64) -> Self {
        let past = u128::from(sample) * u128::from(design.unit) % u128::from(design.step);
        let first_input = (sample as u32).wrapping_sub(design.lead() as u32);
        Self {
            design,
            held: design.lead(),
            first: (design.step - past as u64) % design.step,
            first_input,
        }
    }

    /// The outputs that have all their inputs.
    pub(crate) fn ready(&self) -> usize {
        let starts = (self.held + 1).saturating_sub(self.design.taps) as u64 * self.design.unit;
        starts.saturating_sub(self.first).div_ceil(self.design.step) as usize
    }

    pub(crate) fn pass(&mut self, outputs: usize) {
        self.first += outputs as u64 * self.design.step;
    }

    /// Gives the number of inputs that are no longer needed, which the caller drops.
    pub(crate) fn forget(&mut self) -> usize {
        let unused = ((self.first / self.design.unit) as usize).min(self.held);
        self.held -= unused;
        self.first -= unused as u64 * self.design.unit;
        self.first_input = self.first_input.wrapping_add(unused as u32);
        unused
    }
}

fn greatest_common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

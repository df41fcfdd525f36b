//! A polyphase channeliser: one stream into equally spaced channels, by a fold and an FFT.
//!
//! ```
//! use arenaphy::ops::{Operator, channelize::Channelize};
//! use arenaphy::{Complex32, Device};
//!
//! // A tone at a quarter of the sample rate lies in channel 2 of 8.
//! let tone = Vec::from_iter((0..256).map(|n| Complex32::I.powu(n)));
//! let (mut bound, mut steps) = (Channelize::new(8, 256).bind(&Device::cpu())?, [Complex32::ZERO; 256]);
//! bound.write("samples", &tone)?;
//! bound.run()?;
//! bound.read("channels", &mut steps)?;
//! assert!((steps[248 + 2] - 1.0).norm() < 1e-3 && steps[248 + 3].norm() < 1e-3);
//! # Ok::<(), arenaphy::Error>(())
//! ```

#[cfg(test)]
mod tests;

use fearless_simd::prelude::*;
use num_complex::Complex32;

use super::check_size;
use super::fft::{Fft, Scaling};
use super::window::Window;
use crate::device::cpu::{lanes, with_simd};
use crate::error::{Result, ensure};
use crate::pipeline::{Launch, Operand, Operator, Planner, Stage, Tensor, kernel_source};

const CHANNELS_MAX: usize = 1 << 16;
const TAPS_MAX: usize = 1 << 20;
/// The default filter: its taps for each channel, and a window that gives 70 dB.
const BRANCH_TAPS: usize = 16;
const WINDOW: Window = Window::Kaiser(7.0);
/// About this many outputs go to a CPU thread at a time.
const TASK_OUTPUTS: usize = 4096;

/// From `samples`, any complex view `[block]`, to `channels`, complex `[steps, channels]`.
///
/// Channel `k` is the stream mixed down by `k / channels` of its rate, filtered, and taken at the
/// last sample of each step. So the upper half of the channels are the negative frequencies. The
/// filter remembers the end of each block.
#[derive(Clone, Debug, PartialEq)]
pub struct Channelize {
    channels: usize,
    block: usize,
    oversampling: usize,
    taps: Option<Vec<f32>>,
}

impl Channelize {
    /// 2 to 65,536 channels, each at `1 / channels` of the rate. A block is a multiple of that many
    /// samples. The filter has 16 taps for each channel and is 6 dB down at a channel's edge.
    pub const fn new(channels: usize, block: usize) -> Self {
        Self { channels, block, oversampling: 1, taps: None }
    }

    /// A low-pass filter of your own, at the input's rate, of up to 2²⁰ taps.
    #[must_use]
    pub fn with_taps(self, taps: &[f32]) -> Self {
        Self { taps: Some(taps.to_vec()), ..self }
    }

    /// Gives each channel this many times the rate, which must divide the number of channels. With
    /// 2, a signal on a channel's edge does not alias.
    #[must_use]
    pub fn with_oversampling(self, oversampling: usize) -> Self {
        Self { oversampling, ..self }
    }

    /// The filter backwards, after zeros that make it whole rows of a tap for each channel.
    fn reversed_taps(&self) -> Vec<f32> {
        let default = || WINDOW.low_pass(BRANCH_TAPS * self.channels, 0.5 / self.channels as f64);
        let mut taps = self.taps.clone().unwrap_or_else(default);
        taps.resize(taps.len().next_multiple_of(self.channels), 0.0);
        taps.reverse();
        taps
    }
}

impl Operator for Channelize {
    type Inputs = Tensor<Complex32>;
    type Outputs = Tensor<Complex32>;

    fn operands(&self) -> Result<Vec<Operand>> {
        let Self { channels, block, oversampling, ref taps } = *self;
        ensure!(
            (2..=CHANNELS_MAX).contains(&channels),
            "cannot make {channels} channels: use 2 to {CHANNELS_MAX}"
        );
        ensure!(
            block.is_multiple_of(channels) && channels.is_multiple_of(oversampling),
            "the block of {block} must be a multiple of the {channels} channels, and they of the \
             oversampling of {oversampling}"
        );
        let is_sound = |taps: &Vec<f32>| {
            (1..=TAPS_MAX).contains(&taps.len()) && taps.iter().all(|tap| tap.is_finite())
        };
        ensure!(
            taps.as_ref().is_none_or(is_sound),
            "a channeliser's filter has 1 to 2^20 finite taps"
        );
        check_size(&[block, oversampling])?;
        Ok(vec![
            Operand::complex("samples", &[block]).strided(),
            Operand::complex("channels", &[block / channels * oversampling, channels]).output(),
        ])
    }

    fn build(
        &self,
        planner: &mut Planner,
        samples: Self::Inputs,
        outputs: Self::Outputs,
    ) -> Result<()> {
        let (channels, hop, taps) =
            (self.channels, self.channels / self.oversampling, self.reversed_taps());
        let (len, steps) = (taps.len(), outputs.shape()[0]);
        let joined = planner.with_history(samples, 0, len - hop)?;
        // Each tap twice, for a sample's two parts.
        let table = planner.table("taps", taps.into_iter().flat_map(|tap| [tap; 2]).collect());
        let folded = planner.scratch::<Complex32>("folded", outputs.shape())?;

        let launch =
            Launch::new(kernel_source!("ops/channelize.cu"), "fold").threads(folded.values());
        let launch = launch.reads(joined).reads(table.cast::<Complex32>()).writes(folded);
        let launch = [folded.values(), channels, hop, len]
            .into_iter()
            .fold(launch, |it, size| it.value(size as u32));
        let stage = Stage::new("fold").cost(4 * len * steps, joined.bytes() + folded.bytes());
        planner.add_stage(stage.cuda(launch).reads(joined).reads(table).writes(folded).cpu(
            move |scope| {
                let (isa, table, samples) =
                    (scope.isa(), scope.read(table), scope.read(joined.flat_as::<f32>()));
                let task_steps = TASK_OUTPUTS.div_ceil(channels);
                let tasks =
                    scope.write(folded.flat_as::<f32>()).chunks_mut(2 * channels * task_steps);
                scope.for_each(tasks.zip((0..).step_by(task_steps)), |(rows, first)| {
                    for (row, step) in rows.chunks_exact_mut(2 * channels).zip(first..) {
                        with_simd!(isa, simd => fold(simd, table, &samples[2 * step * hop..], row));
                        // The mixers' phases count from the start of the stream, not of the window.
                        row.rotate_right(2 * ((step + 1) * hop % channels));
                    }
                });
            },
        ))?;
        let fft = Fft::new(channels).with_batch(steps).with_scaling(Scaling::None);
        let transformed = planner.add(fft, folded)?;
        planner.assign(outputs, transformed)
    }
}

/// Multiplies the first samples by the taps, and sums them in rows as long as `row`.
#[inline(always)]
fn fold<S: Simd>(simd: S, taps: &[f32], samples: &[f32], row: &mut [f32]) {
    const SUMS: usize = 4;
    let (len, width) = (row.len(), SUMS * lanes::<S>());
    let branches = || taps.chunks_exact(len).zip(samples.chunks_exact(len));
    let whole = len / width * width;
    for first in (0..whole).step_by(width) {
        let mut sums = [S::f32s::splat(simd, 0.0); SUMS];
        for (taps, samples) in branches() {
            let (taps, samples) = (&taps[first..][..width], &samples[first..][..width]);
            for (at, sum) in sums.iter_mut().enumerate() {
                let part = at * lanes::<S>()..(at + 1) * lanes::<S>();
                let taps = S::f32s::from_slice(simd, &taps[part.clone()]);
                *sum = S::f32s::from_slice(simd, &samples[part]).mul_add(taps, *sum);
            }
        }
        for (sum, row) in sums.iter().zip(row[first..].chunks_exact_mut(lanes::<S>())) {
            sum.store_slice(row);
        }
    }
    row[whole..].fill(0.0);
    for (taps, samples) in branches().filter(|_| whole < len) {
        for at in whole..len {
            row[at] += taps[at] * samples[at];
        }
    }
}

//! Filling a panel with what a block of pixels multiplies: their windows side by side, or the
//! depthwise convolution of those.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::gemm::{clamped, load, store};
use super::memory::Array;
use crate::device::cpu::{Isa, lanes, with_simd};
use crate::nn::graph::{Source, Window};

/// One source of a layer, for one group.
#[derive(Clone, Copy)]
pub(super) struct Input<'a> {
    pub array: Array<'a>,
    pub source: Source,
    /// Where its channels start in a row of the panel.
    pub column: usize,
}

impl Input<'_> {
    #[inline]
    fn at(&self, [image, row, column]: [usize; 3]) -> isize {
        let [_, per_image, per_row, per_column, _] = self.source.strides;
        self.source.offset
            + image as isize * per_image
            + row as isize * per_row
            + column as isize * per_column
    }

    /// The channels under one tap of an output pixel. Gives whether that is inside the image.
    #[inline]
    fn read(
        &self,
        isa: Isa,
        window: &Window,
        place: [usize; 3],
        tap: [usize; 2],
        into: &mut [f32],
    ) -> bool {
        let under = window.under(0, place[1], tap[0]).zip(window.under(1, place[2], tap[1]));
        let Some((row, column)) = under else { return false };
        self.array.read(isa, self.at([place[0], row, column]), self.source.strides[4], into);
        true
    }

    /// Copies each pixel's window, with `channels` between taps, to its row of the panel.
    pub(super) fn unfold(&self, isa: Isa, window: &Window, channels: usize, panel: Panel<'_>) {
        for (pixel, row) in panel.pixels.zip(panel.values.chunks_mut(panel.stride)) {
            let place = window.place(pixel);
            for (tap, part) in taps(window).zip(row.chunks_mut(channels)) {
                let into = &mut part[self.column..][..self.source.channels];
                if !self.read(isa, window, place, tap, into) {
                    into.fill(0.0);
                }
            }
        }
    }

    /// It may overwrite a vector's length past its own channels, so sources go from left to right.
    pub(super) fn convolve(
        &self,
        isa: Isa,
        window: &Window,
        filter: Filter<'_>,
        panel: Panel<'_>,
        spare: &mut [f32],
    ) {
        let is_usual = (window.kernel, window.pad, window.output) == ([3; 2], [1; 2], window.input)
            && [window.stride, window.dilation, window.spread] == [[1; 2]; 3]
            && self.source.strides[4] == 1
            && self.source.strides[3] >= 0;
        if let Some(values) = self.array.floats().filter(|_| is_usual) {
            return with_simd!(isa, simd => self.slide(simd, values, window, filter, panel));
        }
        let own = self.column..self.column + self.source.channels;
        let (spare, [low, high]) = (&mut spare[..own.len()], filter.clamp);
        let weights = |tap: usize| &filter.weights[tap * panel.stride..][own.clone()];
        for (pixel, row) in panel.pixels.zip(panel.values.chunks_mut(panel.stride)) {
            let (place, sums) = (window.place(pixel), &mut row[own.clone()]);
            sums.copy_from_slice(weights(window.taps()));
            for (index, tap) in taps(window).enumerate() {
                if self.read(isa, window, place, tap, spare) {
                    let terms = spare.iter().zip(weights(index));
                    sums.iter_mut().zip(terms).for_each(|(sum, (x, weight))| *sum += x * weight);
                }
            }
            sums.iter_mut().for_each(|sum| *sum = sum.clamp(low, high));
        }
    }

    /// 3 × 3 with one pixel of padding: the window slides along each row, in registers.
    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    fn slide<S: Simd>(
        &self,
        simd: S,
        values: &[f32],
        window: &Window,
        filter: Filter<'_>,
        panel: Panel<'_>,
    ) {
        let ([height, width], step, stride) =
            (window.input, self.source.strides[3] as usize, panel.stride);
        let (zero, span) =
            (S::f32s::splat(simd, 0.0), self.source.channels.next_multiple_of(lanes::<S>()));
        assert!(self.column + span <= stride && 10 * stride <= filter.weights.len());
        assert!(panel.pixels.len() * stride <= panel.values.len());
        let mut pixel = panel.pixels.start;
        while pixel < panel.pixels.end {
            let [image, row, first] = window.place(pixel);
            let end = width.min(first + panel.pixels.end - pixel);
            let is_inside = [row > 0, true, row + 1 < height];
            // A row of padding reads the middle row, with weights of zero.
            let lines = [row.saturating_sub(1), row, row + usize::from(is_inside[2])];
            let lines = lines.map(|row| {
                values[self.at([image, row, 0]) as usize..][..(width - 1) * step + span].as_ptr()
            });
            let results =
                panel.values[(pixel - panel.pixels.start) * stride + self.column..].as_mut_ptr();
            for channel in (0..span).step_by(lanes::<S>()) {
                let weights = filter.weights[self.column + channel..].as_ptr();
                let (mut kernel, mut left, mut middle) = ([zero; 9], [zero; 3], [zero; 3]);
                let mut offset = first * step + channel;
                // SAFETY: each line was sliced to all of its pixels, and the filter and the panel
                // were checked at the top.
                unsafe {
                    let bias = load(simd, weights.add(9 * stride));
                    for tap in 0..9 {
                        if is_inside[tap / 3] {
                            kernel[tap] = load(simd, weights.add(tap.wrapping_mul(stride)));
                        }
                    }
                    for line in 0..3 {
                        middle[line] = load(simd, lines[line].add(offset));
                        if first > 0 {
                            left[line] = load(simd, lines[line].add(offset - step));
                        }
                    }
                    let mut result = results.add(channel);
                    for next in first + 1..end + 1 {
                        offset = offset.wrapping_add(step);
                        let mut sum = bias;
                        for line in 0..3 {
                            let right = if next < width {
                                load(simd, lines[line].add(offset))
                            } else {
                                zero
                            };
                            sum = left[line].mul_add(kernel[3 * line], sum);
                            sum = middle[line].mul_add(kernel[3 * line + 1], sum);
                            sum = right.mul_add(kernel[3 * line + 2], sum);
                            (left[line], middle[line]) = (middle[line], right);
                        }
                        store::<S>(clamped(simd, sum, filter.clamp), result);
                        result = result.wrapping_add(stride);
                    }
                }
            }
            pixel += end - first;
        }
    }
}

/// A row of `stride` values for each of some output pixels.
pub(super) struct Panel<'a> {
    pub pixels: Range<usize>,
    pub values: &'a mut [f32],
    pub stride: usize,
}

/// Depthwise weights, in rows as long as the panel's: one for each tap, then the biases.
#[derive(Clone, Copy)]
pub(super) struct Filter<'a> {
    pub weights: &'a [f32],
    pub clamp: [f32; 2],
}

fn taps(window: &Window) -> impl Iterator<Item = [usize; 2]> {
    let [rows, columns] = window.kernel;
    (0..rows).flat_map(move |row| (0..columns).map(move |column| [row, column]))
}

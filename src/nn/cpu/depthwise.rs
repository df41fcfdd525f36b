//! Filling a panel with the depthwise convolution of a block of pixels.

use fearless_simd::prelude::*;

use super::gemm::{clamped, load, store};
use super::input::{Input, Panel};
use crate::device::cpu::{Isa, lanes, with_simd};
use crate::nn::graph::Window;

impl Input<'_> {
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
        with_simd!(isa, simd => self.convolve_any(simd, isa, window, filter, panel, spare));
    }

    #[inline(always)]
    fn convolve_any<S: Simd>(
        &self,
        simd: S,
        isa: Isa,
        window: &Window,
        filter: Filter<'_>,
        panel: Panel<'_>,
        spare: &mut [f32],
    ) {
        let (own, per_channel) = (self.source.channels, self.source.strides[4]);
        let span = own.next_multiple_of(lanes::<S>());
        let in_place = self.array.floats().filter(|_| per_channel == 1);
        let weights = |tap: usize| &filter.weights[tap * panel.stride + self.column..][..span];
        let mut place = window.place(panel.pixels.start);
        for row in panel.values.chunks_mut(panel.stride).take(panel.pixels.len()) {
            let ([image, y, x], sums) = (place, &mut row[self.column..][..span]);
            // The first tap adds to the biases.
            let mut so_far = weights(window.taps()).as_ptr();
            let sums = sums.as_mut_ptr();
            for down in 0..window.kernel[0] {
                let Some(row) = window.under(0, y, down) else { continue };
                for across in 0..window.kernel[1] {
                    let Some(column) = window.under(1, x, across) else { continue };
                    let at = self.at([image, row, column]);
                    if in_place.is_none() {
                        self.array.read(isa, at, per_channel, &mut spare[..own]);
                    }
                    let values = in_place.map_or(&*spare, |values| &values[at as usize..]);
                    let (values, weights) = (
                        values[..span].as_ptr(),
                        weights(down * window.kernel[1] + across).as_ptr(),
                    );
                    for vector in 0..span / lanes::<S>() {
                        let at = vector * lanes::<S>();
                        // SAFETY: all four were sliced to `span`.
                        unsafe {
                            let (value, weight) =
                                (load(simd, values.add(at)), load(simd, weights.add(at)));
                            store::<S>(
                                value.mul_add(weight, load(simd, so_far.add(at))),
                                sums.add(at),
                            );
                        }
                    }
                    so_far = sums;
                }
            }
            for vector in 0..span / lanes::<S>() {
                let at = vector * lanes::<S>();
                // SAFETY: both were sliced to `span`.
                unsafe {
                    store::<S>(
                        clamped(simd, load(simd, so_far.add(at)), filter.clamp),
                        sums.add(at),
                    )
                };
            }
            place = window.after(place);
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

/// Depthwise weights, in rows as long as the panel's: one for each tap, then the biases.
#[derive(Clone, Copy)]
pub(super) struct Filter<'a> {
    pub weights: &'a [f32],
    pub clamp: [f32; 2],
}

//! Laying the windows of a block of pixels side by side, as rows of a matrix.

use super::input::{Input, Panel};
use super::memory::fill_loosely;
use crate::device::cpu::{Isa, with_simd};
use crate::nn::graph::{Layer, Window};

/// A window with more runs than this goes tap by tap, so that a plan's size has a limit.
const RUNS_MAX: usize = 64;

/// A stretch of a window that lies in a row, in its source and in the panel.
#[derive(Clone, Copy)]
struct Run {
    source: usize,
    /// From the window's first pixel.
    offset: isize,
    len: usize,
}

/// The copies that make up any window with no padding in it; none, if there is no such list.
pub(super) struct Unfolding(Vec<Run>);

impl Unfolding {
    pub(super) fn new(layer: &Layer) -> Self {
        let (window, mut runs) = (&layer.window, Vec::<Run>::new());
        if window.spread != [1; 2] || layer.sources.iter().any(|source| source.strides[4] != 1) {
            return Self(runs);
        }
        for tap in 0..window.taps() {
            let (down, across) = (tap / window.kernel[1], tap % window.kernel[1]);
            let [down, across] = [down * window.dilation[0], across * window.dilation[1]];
            for (index, source) in layer.sources.iter().enumerate() {
                let offset =
                    down as isize * source.strides[2] + across as isize * source.strides[3];
                match runs.last_mut() {
                    Some(run) if run.source == index && run.offset + run.len as isize == offset => {
                        run.len += source.channels;
                    }
                    _ => runs.push(Run { source: index, offset, len: source.channels }),
                }
            }
            if runs.len() > RUNS_MAX {
                return Self(Vec::new());
            }
        }
        Self(runs)
    }

    /// Copies each pixel's window to its row of the panel, from left to right.
    pub(super) fn fill(&self, isa: Isa, window: &Window, inputs: &[Input<'_>], panel: Panel<'_>) {
        let mut place = window.place(panel.pixels.start);
        with_simd!(isa, _simd => for index in 0..panel.pixels.len() {
            let row = &mut panel.values[index * panel.stride..][..panel.stride];
            match inside(window, 0, place[1]).zip(inside(window, 1, place[2])) {
                Some((y, x)) if !self.0.is_empty() => {
                    let mut done = 0;
                    for run in &self.0 {
                        let input = &inputs[run.source];
                        let start = input.at([place[0], y, x]) + run.offset;
                        input.array.read_loosely(isa, start, 1, run.len, &mut row[done..]);
                        done += run.len;
                    }
                }
                _ => tap_by_tap(isa, window, inputs, place, row),
            }
            place = window.after(place);
        });
    }
}

/// The input's row or column under the first tap, if none of the taps is on padding.
#[inline(always)]
fn inside(window: &Window, axis: usize, output: usize) -> Option<usize> {
    let first = (output * window.stride[axis]).checked_add_signed(-window.pad[axis])?;
    let last = first + (window.kernel[axis] - 1) * window.dilation[axis];
    (last < window.input[axis]).then_some(first)
}

#[inline(always)]
fn tap_by_tap(
    isa: Isa,
    window: &Window,
    inputs: &[Input<'_>],
    [image, y, x]: [usize; 3],
    row: &mut [f32],
) {
    let mut done = 0;
    for down in 0..window.kernel[0] {
        let line = window.under(0, y, down);
        for across in 0..window.kernel[1] {
            let pixel = line.zip(window.under(1, x, across));
            for input in inputs {
                let (len, stride, room) =
                    (input.source.channels, input.source.strides[4], &mut row[done..]);
                match pixel {
                    Some((y, x)) => {
                        input.array.read_loosely(isa, input.at([image, y, x]), stride, len, room)
                    }
                    None => fill_loosely(0.0, len, room),
                }
                done += len;
            }
        }
    }
}

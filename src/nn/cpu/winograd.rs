//! A 3 × 3 convolution by Winograd's method, F(4 × 4, 3 × 3): 36 products for 16 results, not 144.
//!
//! Inputs and weights are evaluated at the points 0, ±A, ±B and ∞ along both axes. That leaves one
//! matrix product for each pair of points, and the results are interpolated from those. Weights are
//! evaluated as they are used, since storing them that way would take four times the memory.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::gemm::{PANEL, Product, clamped, load, padded, store};
use super::input::Input;
use super::memory::Array;
use crate::device::cpu::transpose::{load_some, store_some};
use crate::device::cpu::{Isa, lanes, with_simd};
use crate::nn::graph::{Layer, NO_CLAMP, Window};
use crate::nn::schedule::{Packing, SLACK, TILE_SIDE};

/// Exact in f32, and with several times less rounding error than the usual 1 and 2.
const A: f32 = 0.625;
const B: f32 = 1.5;
const POINTS: usize = TILE_SIDE + 2;
const PAIRS: usize = POINTS * POINTS;
const TAPS: usize = 9;

/// The most tiles that are multiplied together, and the most values in their evaluated inputs.
const TILES_MAX: usize = 56;
const INPUT_VALUES: usize = 1 << 18;
/// Evaluating the weights costs about as much as multiplying this many tiles by them.
const WEIGHTS_IN_TILES: usize = 4;
/// Evaluating a value and interpolating one cost about this many multiplications each.
const CONVERSION_COST: usize = 10;

/// How a layer is cut up.
#[derive(Clone, Copy)]
pub(super) struct Winograd {
    /// The pixels of a block, which are whole rows.
    pub block: usize,
    tiles: usize,
    channels: usize,
    /// The channels whose weights are evaluated at a time.
    step: usize,
}

/// What a block is computed from.
pub(super) struct Factors<'a> {
    pub layer: &'a Layer,
    pub inputs: &'a [Input<'a>],
    /// As [`weight_place`] lays them out.
    pub weights: Array<'a>,
    pub bias: &'a [f32],
}

/// Panels of `[channel][tap][column]`.
pub(super) fn weight_place(packing: &Packing, row: usize, column: usize) -> usize {
    let channels = packing.rows / TAPS;
    super::gemm::weight_place(packing, row % channels * TAPS + row / channels, column)
}

impl Winograd {
    /// `None` where the plain product costs less, for bands of this many pixels.
    pub(super) fn new(layer: &Layer, pixels: usize) -> Option<Self> {
        let ([height, width], channels) = (layer.window.output, layer.channels());
        let rows = (pixels / width).max(1);
        let (across, most) = (width.div_ceil(TILE_SIDE), INPUT_VALUES / PAIRS / padded(channels));
        let down = (most.min(TILES_MAX) / across).max(1);
        // A tile stays inside one image.
        let (block_rows, down) = match down / height.div_ceil(TILE_SIDE) {
            0 => (rows.min(down * TILE_SIDE), down),
            images => (rows.min(images * height), images * height.div_ceil(TILE_SIDE)),
        };
        let down =
            down.min(block_rows.div_ceil(height) * block_rows.min(height).div_ceil(TILE_SIDE));
        let tiles = (down * across).div_ceil((down * across).div_ceil(most.clamp(4, TILES_MAX)));
        let (block, columns) = (block_rows * width, padded(layer.columns));
        let products = down * across * (tiles + WEIGHTS_IN_TILES) / tiles * channels * columns;
        let conversions = down * across * (padded(channels) + columns) * CONVERSION_COST;
        // Few tiles use each weight only briefly, so it has to stay in the first cache.
        let step = channels.min(if tiles <= 8 { 16 } else { 64 });
        (PAIRS * (products + conversions) < TAPS * block * channels * columns).then_some(Self {
            block,
            tiles,
            channels,
            step,
        })
    }

    /// Rows and matrices are set a little apart, so that they do not share the cache's sets.
    fn input_stride(&self) -> usize {
        padded(self.channels) + SLACK
    }

    fn matrix_lens(&self) -> [usize; 3] {
        [self.tiles * self.input_stride(), self.step * PANEL, self.tiles * PANEL]
            .map(|len| len + SLACK)
    }

    fn lens(&self) -> [usize; 5] {
        let [inputs, weights, sums] = self.matrix_lens();
        let (patch, widened) = ((PAIRS + 1) * padded(self.channels), self.step * TAPS * PANEL);
        [PAIRS * inputs, POINTS * weights, PAIRS * sums, patch, widened]
    }

    pub(super) fn scratch_len(&self) -> usize {
        self.lens().into_iter().map(padded).sum()
    }

    /// Fills `results` with `[pixels][columns]`, for whole rows of pixels.
    pub(super) fn multiply(
        &self,
        isa: Isa,
        factors: &Factors<'_>,
        pixels: Range<usize>,
        scratch: &mut [f32],
        results: &mut [f32],
    ) {
        let [inputs, weights, sums, patch, widened] = super::carve(scratch, self.lens());
        let (layer, [input_len, _, sums_len]) = (factors.layer, self.matrix_lens());
        let (window, all) = (&layer.window, layer.columns);
        let clamp = layer.dense.as_ref().map_or(NO_CLAMP, |dense| dense.clamp);
        let mut corners = Corner::all(window, pixels.clone());
        loop {
            let tiles: heapless::Vec<Corner, TILES_MAX> =
                corners.by_ref().take(self.tiles).collect();
            if tiles.is_empty() {
                return;
            }
            // From left to right, since each source may overwrite the start of the next.
            for input in factors.inputs {
                patch[..padded(input.source.channels)].fill(0.0);
                with_simd!(isa, simd => for (index, corner) in tiles.iter().enumerate() {
                    let into = &mut inputs[index * self.input_stride() + input.column..];
                    evaluate_patch(simd, &corner.patch(isa, window, input, patch), into, input_len);
                });
            }
            for first in (0..all).step_by(PANEL) {
                let columns = first..all.min(first + PANEL);
                let rooms = [&mut *weights, &mut *widened, &mut *sums];
                self.multiply_pairs(isa, factors.weights, (inputs, tiles.len()), &columns, rooms);
                for (index, corner) in tiles.iter().enumerate() {
                    let tile = Tile {
                        sums: &sums[index * PANEL..],
                        pair_stride: sums_len,
                        bias: &factors.bias[columns.clone()],
                        clamp,
                        size: corner.size,
                        strides: [window.output[1] * all, all],
                    };
                    let into = &mut results[(corner.pixel - pixels.start) * all + first..];
                    with_simd!(isa, simd => tile.interpolate(simd, into));
                }
            }
        }
    }

    /// The product of each pair of points, for one panel of columns.
    fn multiply_pairs(
        &self,
        isa: Isa,
        packed: Array<'_>,
        (inputs, tiles): (&[f32], usize),
        columns: &Range<usize>,
        [weights, widened, sums]: [&mut [f32]; 3],
    ) {
        let ([input_len, weights_len, sums_len], width) =
            (self.matrix_lens(), padded(columns.len()));
        for done in (0..self.channels).step_by(self.step) {
            let depth = self.step.min(self.channels - done);
            let start = TAPS * (columns.start * self.channels + done * width);
            let (taps, after) = packed.as_floats(isa, start, &mut widened[..TAPS * depth * width]);
            let mut upcoming = after[..after.len().min(taps.len())].chunks(taps.len() / PAIRS);
            for down in 0..POINTS {
                with_simd!(isa, simd => evaluate_weights(simd, taps, width, down, weights, weights_len));
                for (pair, b) in (down * POINTS..).zip(weights.chunks(weights_len)) {
                    let product = Product {
                        a: &inputs[pair * input_len + done..],
                        a_strides: [self.input_stride(), 1],
                        b,
                        b_stride: width,
                        c_stride: PANEL,
                        rows: tiles,
                        depth,
                        columns: columns.len(),
                        bias: (done == 0).then_some(&[0.0; PANEL]),
                        clamp: NO_CLAMP,
                        upcoming: upcoming.next().unwrap_or_default(),
                    };
                    product.run(isa, &mut sums[pair * sums_len..]);
                }
            }
        }
    }
}

/// The first pixel of a square of outputs, and how many of its rows and columns are wanted.
#[derive(Clone, Copy)]
struct Corner {
    pixel: usize,
    size: [usize; 2],
}

impl Corner {
    /// Those that cover whole rows of pixels, with none in two images.
    fn all(window: &Window, pixels: Range<usize>) -> impl Iterator<Item = Self> {
        let ([height, width], mut next) = (window.output, pixels.start / window.output[1]);
        let strips = std::iter::from_fn(move || {
            let (row, rows) =
                (next, TILE_SIDE.min(height - next % height).min(pixels.end / width - next));
            next += rows;
            (rows > 0).then_some((row, rows))
        });
        strips.flat_map(move |(row, rows)| {
            let corner = move |x: usize| Self {
                pixel: row * width + x,
                size: [rows, TILE_SIDE.min(width - x)],
            };
            (0..width).step_by(TILE_SIDE).map(corner)
        })
    }

    /// Where each of the tile's 6 × 6 inputs starts: in place if it is f32, and else in `room`.
    /// That starts with a pixel of zeros.
    #[inline(always)]
    fn patch<'a>(
        &self,
        isa: Isa,
        window: &Window,
        input: &Input<'a>,
        room: &'a mut [f32],
    ) -> [&'a [f32]; PAIRS] {
        let (own, per_channel) = (input.source.channels, input.source.strides[4]);
        let (zeros, mut room) = room.split_at_mut(padded(own));
        let ([image, y, x], mut patch) = (window.place(self.pixel), [&*zeros; PAIRS]);
        // The rows below those that a short tile needs may be outside the band.
        for down in 0..self.size[0] + 2 {
            let Some(row) = window.under(0, y, down) else { continue };
            for across in 0..POINTS {
                let Some(column) = window.under(1, x, across) else { continue };
                let at = input.at([image, row, column]);
                patch[down * POINTS + across] = match input.array {
                    Array::F32(values) if per_channel == 1 => &values[at as usize..][..zeros.len()],
                    array => {
                        let pixel =
                            room.split_off_mut(..zeros.len()).expect("there is one for each");
                        array.read(isa, at, per_channel, &mut pixel[..own]);
                        pixel
                    }
                };
            }
        }
        patch
    }
}

/// Six neighbouring inputs at each point.
#[inline(always)]
fn evaluate_inputs<S: Simd>(x: [S::f32s; POINTS]) -> [S::f32s; POINTS] {
    let (even_a, odd_a) = (x[2].mul_add(-B * B, x[4]), x[1].mul_add(-B * B, x[3]));
    let (even_b, odd_b) = (x[2].mul_add(-A * A, x[4]), x[1].mul_add(-A * A, x[3]));
    [
        x[0].mul_add(-B * B, x[2]).mul_add(-A * A, even_a),
        odd_a.mul_add(A, even_a),
        odd_a.mul_add(-A, even_a),
        odd_b.mul_add(B, even_b),
        odd_b.mul_add(-B, even_b),
        odd_a.mul_add(-A * A, x[3].mul_add(-B * B, x[5])),
    ]
}

/// Three neighbouring weights at each point.
#[inline(always)]
fn evaluate_taps<S: Simd>(w: [S::f32s; 3]) -> [S::f32s; POINTS] {
    let (even_a, even_b) = (w[2].mul_add(A * A, w[0]), w[2].mul_add(B * B, w[0]));
    [
        w[0],
        w[1].mul_add(A, even_a),
        w[1].mul_add(-A, even_a),
        w[1].mul_add(B, even_b),
        w[1].mul_add(-B, even_b),
        w[2],
    ]
}

/// Four neighbouring results, from the products at each point.
#[inline(always)]
fn interpolated<S: Simd>(m: [S::f32s; POINTS]) -> [S::f32s; TILE_SIDE] {
    // The denominators of Lagrange's polynomials.
    const AT_0: f32 = 1.0 / (A * A * B * B);
    const AT_A: f32 = 1.0 / (2.0 * A * A * (A * A - B * B));
    const AT_B: f32 = 1.0 / (2.0 * B * B * (B * B - A * A));
    let (even_a, odd_a, even_b, odd_b) = (m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]);
    [
        even_a.mul_add(AT_A, even_b.mul_add(AT_B, m[0] * AT_0)),
        odd_a.mul_add(AT_A * A, odd_b * (AT_B * B)),
        even_a.mul_add(AT_A * A * A, even_b * (AT_B * B * B)),
        odd_a.mul_add(AT_A * A * A * A, odd_b.mul_add(AT_B * B * B * B, m[5])),
    ]
}

/// From 6 × 6 pixels to a row of channels in each pair's matrix, which are `stride` apart.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
fn evaluate_patch<S: Simd>(simd: S, patch: &[&[f32]; PAIRS], into: &mut [f32], stride: usize) {
    let (channels, zeros) = (patch[0].len(), [S::f32s::splat(simd, 0.0); POINTS]);
    for pixel in patch {
        assert!(pixel.len() == channels);
    }
    assert!((PAIRS - 1) * stride + channels <= into.len());
    for channel in (0..channels / lanes::<S>()).map(|vector| vector * lanes::<S>()) {
        let mut columns = [zeros; POINTS];
        // SAFETY: the vector is inside each pixel and each pair's row, as checked above.
        unsafe {
            let mut to = into.as_mut_ptr().add(channel);
            for row in 0..POINTS {
                let mut values = zeros;
                for column in 0..POINTS {
                    values[column] = load(simd, patch[row * POINTS + column].as_ptr().add(channel));
                }
                values = evaluate_inputs::<S>(values);
                for column in 0..POINTS {
                    columns[column][row] = values[column];
                }
            }
            for column in columns {
                let values = evaluate_inputs::<S>(column);
                for row in 0..POINTS {
                    store::<S>(values[row], to.add(row * POINTS * stride));
                }
                to = to.wrapping_add(stride);
            }
        }
    }
}

/// From `[channel][tap][width]` to `[channel][width]`, for each pair that has the point `down`.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
fn evaluate_weights<S: Simd>(
    simd: S,
    taps: &[f32],
    width: usize,
    down: usize,
    into: &mut [f32],
    stride: usize,
) {
    assert!(width.is_multiple_of(lanes::<S>()));
    assert!((POINTS - 1) * stride + taps.len() / TAPS <= into.len());
    let point = [0.0, A, -A, B, -B].get(down).map(|&point| S::f32s::splat(simd, point));
    for (channel, taps) in taps.chunks_exact(TAPS * width).enumerate() {
        for column in (0..width).step_by(lanes::<S>()) {
            let mut row = [S::f32s::splat(simd, 0.0); 3];
            // SAFETY: the vector is inside each of the nine rows, and inside the last pair's matrix.
            unsafe {
                for across in 0..3 {
                    let top = taps.as_ptr().add(across * width + column);
                    let bottom = load(simd, top.add(6 * width));
                    row[across] = match point {
                        Some(point) => bottom
                            .mul_add(point, load(simd, top.add(3 * width)))
                            .mul_add(point, load(simd, top)),
                        None => bottom,
                    };
                }
                let (values, to) =
                    (evaluate_taps::<S>(row), into.as_mut_ptr().add(channel * width + column));
                for across in 0..POINTS {
                    store::<S>(values[across], to.add(across * stride));
                }
            }
        }
    }
}

/// One tile's products, for a panel of columns.
struct Tile<'a> {
    sums: &'a [f32],
    pair_stride: usize,
    /// One for each column.
    bias: &'a [f32],
    clamp: [f32; 2],
    /// The rows and the columns of pixels that are wanted, and the strides of those in the results.
    size: [usize; 2],
    strides: [usize; 2],
}

impl Tile<'_> {
    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    fn interpolate<S: Simd>(&self, simd: S, results: &mut [f32]) {
        assert!((PAIRS - 1) * self.pair_stride + padded(self.bias.len()) <= self.sums.len());
        let zeros = [S::f32s::splat(simd, 0.0); POINTS];
        for (first, bias) in (0..).step_by(lanes::<S>()).zip(self.bias.chunks(lanes::<S>())) {
            let (mut rows, len) = ([zeros; TILE_SIDE], bias.len());
            for column in 0..POINTS {
                let mut values = zeros;
                for row in 0..POINTS {
                    let at = (row * POINTS + column) * self.pair_stride + first;
                    // SAFETY: the last pair's row is inside the sums, as checked above.
                    values[row] = unsafe { load(simd, self.sums.as_ptr().add(at)) };
                }
                let values = interpolated::<S>(values);
                for row in 0..TILE_SIDE {
                    rows[row][column] = values[row];
                }
            }
            let bias = load_some(simd, bias);
            for row in 0..self.size[0].min(TILE_SIDE) {
                let values = interpolated::<S>(rows[row]);
                for column in 0..self.size[1].min(TILE_SIDE) {
                    let at = row * self.strides[0] + column * self.strides[1] + first;
                    let value = clamped(simd, values[column] + bias, self.clamp);
                    store_some::<S>(value, &mut results[at..at + len]);
                }
            }
        }
    }
}

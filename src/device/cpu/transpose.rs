//! Between one item in each row of memory and one item in each lane of a vector.
//!
//! Rows of any width go through square transposes in registers. A vector that runs past the end of
//! a row is harmless: on the way in its extra columns are ignored, and on the way out they are
//! overwritten later.

use fearless_simd::prelude::*;

use super::{Cx, Isa, lanes};

/// The `f32` that hold `width` columns as vectors, on any processor.
pub(crate) const fn columns_len(width: usize) -> usize {
    width.next_multiple_of(Isa::LANES_MAX) * Isa::LANES_MAX
}

/// What [`to_lanes`] makes of complex rows: vectors, each its real parts and then its imaginary parts.
pub(crate) struct Columns<'a>(pub &'a mut [f32]);

impl Columns<'_> {
    #[inline(always)]
    pub(crate) fn get<S: Simd>(&self, simd: S, index: usize) -> Cx<S> {
        let (re, im) =
            self.0[2 * lanes::<S>() * index..][..2 * lanes::<S>()].split_at(lanes::<S>());
        Cx::load_planar(simd, re, im)
    }

    #[inline(always)]
    pub(crate) fn set<S: Simd>(&mut self, index: usize, value: Cx<S>) {
        let (re, im) = self.0[2 * lanes::<S>() * index..].split_at_mut(lanes::<S>());
        value.store_planar(re, im);
    }

    /// Row `index` of a matrix with `len` columns, padded with zeros. `len` is at least `N / 2`.
    #[inline(always)]
    pub(crate) fn row<S: Simd, const N: usize>(
        &self,
        simd: S,
        index: usize,
        len: usize,
    ) -> [Cx<S>; N] {
        let mut row = [Cx::zero(simd); N];
        for (column, entry) in row.iter_mut().enumerate() {
            if column < N.div_ceil(2) || column < len {
                *entry = self.get(simd, index * len + column);
            }
        }
        row
    }
}

/// Makes vector `c` of `columns` hold entry `c` of each of the first rows. Lanes that `rows` is too
/// short for are zero.
#[inline(never)]
pub(crate) fn to_lanes<S: Simd>(simd: S, rows: &[f32], width: usize, columns: &mut [f32]) {
    simd.vectorize(
        #[inline(always)]
        || {
            let lanes = lanes::<S>();
            let squares = columns.chunks_exact_mut(lanes * lanes).take(width.div_ceil(lanes));
            for (index, out) in squares.enumerate() {
                let rows = &rows[index * lanes..];
                let mut square = [S::f32s::splat(simd, 0.0); Isa::LANES_MAX];
                if rows.len() >= (lanes - 1) * width + lanes {
                    for (lane, row) in square[..lanes].iter_mut().enumerate() {
                        *row = S::f32s::from_slice(simd, &rows[lane * width..][..lanes]);
                    }
                } else {
                    copy_rows(rows, width, out, lanes, lanes);
                    for (lane, row) in square[..lanes].iter_mut().enumerate() {
                        *row = S::f32s::from_slice(simd, &out[lane * lanes..][..lanes]);
                    }
                }
                let square = transposed::<S>(square);
                for (lane, column) in square[..lanes].iter().enumerate() {
                    column.store_slice(&mut out[lane * lanes..][..lanes]);
                }
            }
        },
    );
}

/// The inverse of [`to_lanes`], for as many rows as `rows` has. It may leave rubbish in less than a
/// vector's worth of what follows them, so fill rows in order.
#[inline(never)]
pub(crate) fn from_lanes<S: Simd>(simd: S, columns: &[f32], width: usize, rows: &mut [f32]) {
    simd.vectorize(
        #[inline(always)]
        || {
            let lanes = lanes::<S>();
            for index in (0..width.div_ceil(lanes)).rev() {
                let (given, rows) = (&columns[index * lanes * lanes..], &mut rows[index * lanes..]);
                let mut square = [S::f32s::splat(simd, 0.0); Isa::LANES_MAX];
                for (lane, column) in square[..lanes].iter_mut().enumerate() {
                    *column = S::f32s::from_slice(simd, &given[lane * lanes..][..lanes]);
                }
                let square = transposed::<S>(square);
                for (lane, row) in square[..lanes].iter().enumerate() {
                    store_some::<S>(*row, rows.get_mut(lane * width..).unwrap_or_default());
                }
            }
        },
    );
}

/// The first values of `values`, with zeros in the lanes that it is too short for.
#[inline(always)]
pub(crate) fn load_some<S: Simd>(simd: S, values: &[f32]) -> S::f32s {
    let lanes = lanes::<S>();
    if let Some(whole) = values.get(..lanes) {
        return S::f32s::from_slice(simd, whole);
    }
    let mut padded = [0.0; Isa::LANES_MAX];
    copy_short(values, &mut padded);
    S::f32s::from_slice(simd, &padded[..lanes])
}

/// Stores as many lanes as `values` has room for.
#[inline(always)]
pub(crate) fn store_some<S: Simd>(vector: S::f32s, values: &mut [f32]) {
    let lanes = lanes::<S>();
    if let Some(whole) = values.get_mut(..lanes) {
        return vector.store_slice(whole);
    }
    let mut padded = [0.0; Isa::LANES_MAX];
    vector.store_slice(&mut padded[..lanes]);
    copy_short(&padded, values);
}

#[cold]
fn copy_short(from: &[f32], to: &mut [f32]) {
    let len = from.len().min(to.len());
    to[..len].copy_from_slice(&from[..len]);
}

#[cold]
fn copy_rows(from: &[f32], pitch: usize, to: &mut [f32], rows: usize, width: usize) {
    to.fill(0.0);
    for (from, to) in from.chunks(pitch).zip(to.chunks_exact_mut(width)).take(rows) {
        copy_short(from, to);
    }
}

/// One perfect shuffle for each bit of a lane's index is a transpose.
#[inline(always)]
fn transposed<S: Simd>(mut square: [S::f32s; Isa::LANES_MAX]) -> [S::f32s; Isa::LANES_MAX] {
    square = shuffled::<S>(shuffled::<S>(square));
    if lanes::<S>() >= 8 {
        square = shuffled::<S>(square);
    }
    if lanes::<S>() >= 16 {
        square = shuffled::<S>(square);
    }
    square
}

#[inline(always)]
fn shuffled<S: Simd>(square: [S::f32s; Isa::LANES_MAX]) -> [S::f32s; Isa::LANES_MAX] {
    let (mut next, half) = (square, lanes::<S>() / 2);
    for row in 0..half {
        (next[2 * row], next[2 * row + 1]) = square[row].interleave(square[row + half]);
    }
    next
}

//! The matrix product under every layer: six rows by up to four vectors, held in registers.

use fearless_simd::prelude::*;

use crate::device::cpu::{Isa, lanes, with_simd};
use crate::nn::graph::NO_CLAMP;

/// Packed weights come in panels of this many columns.
pub(super) const PANEL: usize = 4 * Isa::LANES_MAX;
const TILE_ROWS: usize = 6;

/// `c = clamp(start + a b)`.
///
/// Rows of `b`, of the bias and of `c` are used in whole vectors. Where `c`'s rows are closer than
/// that, a row spills into the start of the next before that is written, so `c` needs slack at its
/// end, columns further right must be computed first, and a bias must be the start.
#[derive(Clone, Copy)]
pub(super) struct Product<'a> {
    pub a: &'a [f32],
    /// Of a row and of a column.
    pub a_strides: [usize; 2],
    pub b: &'a [f32],
    pub b_stride: usize,
    pub c_stride: usize,
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
    /// `None` adds to what `c` holds.
    pub bias: Option<&'a [f32]>,
    pub clamp: [f32; 2],
}

impl Product<'_> {
    pub(super) fn run(&self, isa: Isa, c: &mut [f32]) {
        let Self { a_strides, rows, depth, columns, .. } = *self;
        if rows == 0 {
            return;
        }
        let width = columns.next_multiple_of(Isa::LANES_MAX);
        assert!((rows - 1) * a_strides[0] + (depth - 1) * a_strides[1] < self.a.len());
        assert!((depth - 1) * self.b_stride + width <= self.b.len());
        assert!((rows - 1) * self.c_stride + width <= c.len());
        assert!(self.bias.is_none_or(|bias| bias.len() >= width));
        // SAFETY: the four checks above.
        with_simd!(isa, simd => unsafe { self.strips(simd, c.as_mut_ptr()) });
    }

    /// # Safety
    /// Every operand must be as large as [`run`](Self::run) checks.
    #[inline(always)]
    unsafe fn strips<S: Simd>(&self, simd: S, c: *mut f32) {
        // AVX-512 and NEON have 32 registers, and the others 16.
        let is_roomy = const { lanes::<S>() == 16 || cfg!(target_arch = "aarch64") };
        let mut left = self.columns.div_ceil(lanes::<S>());
        while left > 0 {
            let vectors = if is_roomy && left >= 4 { 4 } else { left.min(2) };
            left -= vectors;
            let column = left * lanes::<S>();
            // SAFETY: the caller's promise.
            unsafe {
                match vectors {
                    4 if is_roomy => self.strip::<S, 4>(simd, column, c),
                    2 => self.strip::<S, 2>(simd, column, c),
                    _ => self.strip::<S, 1>(simd, column, c),
                }
            }
        }
    }

    /// # Safety
    /// As [`strips`](Self::strips), with these vectors starting inside the columns.
    #[inline(always)]
    unsafe fn strip<S: Simd, const VECTORS: usize>(&self, simd: S, column: usize, c: *mut f32) {
        let whole = self.rows / TILE_ROWS * TILE_ROWS;
        // SAFETY: the caller's promise, and each tile is inside the rows.
        unsafe {
            for row in (0..whole).step_by(TILE_ROWS) {
                self.tile::<S, TILE_ROWS, VECTORS>(simd, row, column, c);
            }
            for row in whole..self.rows {
                self.tile::<S, 1, VECTORS>(simd, row, column, c);
            }
        }
    }

    /// # Safety
    /// As [`strip`](Self::strip), with these rows inside the rows.
    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    unsafe fn tile<S: Simd, const ROWS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        row: usize,
        column: usize,
        c: *mut f32,
    ) {
        let ([a_row, a_column], width) = (self.a_strides, lanes::<S>());
        let mut a = self.a.as_ptr().wrapping_add(row * a_row);
        let mut b = self.b.as_ptr().wrapping_add(column);
        let c = c.wrapping_add(row * self.c_stride + column);
        let (start, start_stride) = match self.bias {
            Some(bias) => (bias.as_ptr().wrapping_add(column), 0),
            None => (c.cast_const(), self.c_stride),
        };
        let mut sums = [[S::f32s::splat(simd, 0.0); VECTORS]; ROWS];
        // SAFETY: the caller's promise covers every element that is read or written.
        unsafe {
            for r in 0..ROWS {
                for v in 0..VECTORS {
                    sums[r][v] = load(simd, start.add(r.wrapping_mul(start_stride)).add(v * width));
                }
            }
            for _ in 0..self.depth {
                let mut factors = [S::f32s::splat(simd, 0.0); VECTORS];
                for v in 0..VECTORS {
                    factors[v] = load(simd, b.add(v * width));
                }
                for r in 0..ROWS {
                    let x = S::f32s::splat(simd, *a.add(r.wrapping_mul(a_row)));
                    for v in 0..VECTORS {
                        sums[r][v] = x.mul_add(factors[v], sums[r][v]);
                    }
                }
                (a, b) = (a.wrapping_add(a_column), b.wrapping_add(self.b_stride));
            }
            let clamps = self.clamp != NO_CLAMP;
            for r in 0..ROWS {
                for v in 0..VECTORS {
                    let sum =
                        if clamps { clamped(simd, sums[r][v], self.clamp) } else { sums[r][v] };
                    store::<S>(sum, c.add(r.wrapping_mul(self.c_stride)).add(v * width));
                }
            }
        }
    }
}

/// With the operands in this order, a NaN comes through on every processor.
#[inline(always)]
pub(super) fn clamped<S: Simd>(simd: S, x: S::f32s, [low, high]: [f32; 2]) -> S::f32s {
    S::f32s::splat(simd, high).min(S::f32s::splat(simd, low).max(x))
}

/// # Safety
/// A whole vector must be readable there.
#[inline(always)]
pub(super) unsafe fn load<S: Simd>(simd: S, from: *const f32) -> S::f32s {
    // SAFETY: the caller's promise; an array of f32 is aligned as one f32 is.
    S::f32s::load_array(simd, unsafe { from.cast::<<S::f32s as SimdBase<S>>::Array>().read() })
}

/// # Safety
/// A whole vector must be writable there.
#[inline(always)]
pub(super) unsafe fn store<S: Simd>(vector: S::f32s, to: *mut f32) {
    // SAFETY: the caller's promise; an array of f32 is aligned as one f32 is.
    unsafe { to.cast::<<S::f32s as SimdBase<S>>::Array>().write(vector.to_array()) }
}

//! The matrix product under every layer: in tiles of up to 24 vectors that are held in registers.

use fearless_simd::prelude::*;

use crate::device::cpu::{Isa, lanes, prefetch, with_simd};
use crate::nn::graph::NO_CLAMP;
use crate::nn::schedule::Packing;

/// Packed weights come in panels of this many columns.
pub(super) const PANEL: usize = 4 * Isa::LANES_MAX;
/// The values in a line of the cache.
const LINE: usize = 16;

pub(super) fn padded(columns: usize) -> usize {
    columns.next_multiple_of(Isa::LANES_MAX)
}

/// Panels of `[row][column]`.
pub(super) fn weight_place(packing: &Packing, row: usize, column: usize) -> usize {
    let first = column / PANEL * PANEL;
    first * packing.rows + row * PANEL.min(packing.columns - first) + column - first
}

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
    /// What is needed next. Its start is brought into the cache meanwhile.
    pub upcoming: &'a [f32],
}

impl Product<'_> {
    pub(super) fn run(&self, isa: Isa, c: &mut [f32]) {
        let Self { a_strides, rows, depth, columns, .. } = *self;
        if rows == 0 {
            return;
        }
        let width = padded(columns);
        assert!(depth > 0 && (rows - 1) * a_strides[0] + (depth - 1) * a_strides[1] < self.a.len());
        assert!((depth - 1) * self.b_stride + width <= self.b.len());
        assert!((rows - 1) * self.c_stride + width <= c.len());
        assert!(self.bias.is_none_or(|bias| bias.len() >= width));
        let mut rest = *self;
        if columns <= Isa::LANES_MAX / 2 {
            // SAFETY: the four checks above.
            let done = with_simd!(isa, simd => unsafe { self.narrow_rows(simd, c.as_mut_ptr()) });
            if done == rows {
                return;
            }
            (rest.a, rest.rows) = (&self.a[done * a_strides[0]..], rows - done);
        }
        let c = c[(rows - rest.rows) * self.c_stride..].as_mut_ptr();
        // SAFETY: the same checks cover the last rows.
        with_simd!(isa, simd => unsafe { rest.strips(simd, c) });
    }

    /// # Safety
    /// Every operand must be as large as [`run`](Self::run) checks.
    #[inline(always)]
    unsafe fn strips<S: Simd>(self, simd: S, c: *mut f32) {
        let is_roomy = const { widest::<S>() == 4 };
        let (mut left, mut upcoming) = (self.columns.div_ceil(lanes::<S>()), self.upcoming);
        while left > 0 {
            let vectors = if is_roomy && left >= 4 { 4 } else { left.min(2) };
            left -= vectors;
            let column = left * lanes::<S>();
            // SAFETY: the caller's promise.
            unsafe {
                match vectors {
                    4 if is_roomy => self.strip::<S, 6, 4>(simd, column, c, &mut upcoming),
                    2 if is_roomy => self.strip::<S, 8, 2>(simd, column, c, &mut upcoming),
                    2 => self.strip::<S, 6, 2>(simd, column, c, &mut upcoming),
                    _ => self.strip::<S, 8, 1>(simd, column, c, &mut upcoming),
                }
            }
        }
    }

    /// # Safety
    /// As [`strips`](Self::strips), with these vectors starting inside the columns.
    #[inline(always)]
    unsafe fn strip<S: Simd, const ROWS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        column: usize,
        c: *mut f32,
        upcoming: &mut &[f32],
    ) {
        let (start, start_stride) = match self.bias {
            Some(bias) => (bias.as_ptr(), 0),
            None => (c.cast_const(), self.c_stride),
        };
        let mut strip = Strip {
            a: self.a.as_ptr(),
            b: self.b.as_ptr().wrapping_add(column),
            c: c.wrapping_add(column),
            start: start.wrapping_add(column),
            start_stride,
            ahead: self.b.as_ptr(),
            ahead_step: 0,
        };
        let (whole, rest) = (self.rows / ROWS, self.rows % ROWS);
        if VECTORS == widest::<S>() && !upcoming.is_empty() {
            let terms = self.depth * (whole + rest.count_ones() as usize);
            (strip.ahead, strip.ahead_step) = (upcoming.as_ptr(), LINE.min(upcoming.len() / terms));
            *upcoming = &upcoming[terms * strip.ahead_step..];
        }
        // SAFETY: the caller's promise, and the tiles add up to the rows.
        unsafe {
            for _ in 0..whole {
                self.tile::<S, ROWS, VECTORS>(simd, &mut strip);
            }
            if rest & 4 != 0 {
                self.tile::<S, 4, VECTORS>(simd, &mut strip);
            }
            if rest & 2 != 0 {
                self.tile::<S, 2, VECTORS>(simd, &mut strip);
            }
            if rest & 1 != 0 {
                self.tile::<S, 1, VECTORS>(simd, &mut strip);
            }
        }
    }

    /// Computes the strip's next rows, and moves past them.
    ///
    /// # Safety
    /// As [`strip`](Self::strip), with that many rows left.
    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    unsafe fn tile<S: Simd, const ROWS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        strip: &mut Strip,
    ) {
        let ([a_row, a_column], width) = (self.a_strides, lanes::<S>());
        let (mut a, mut b) = (strip.a, strip.b);
        let mut sums = [[S::f32s::splat(simd, 0.0); VECTORS]; ROWS];
        // SAFETY: the caller's promise covers every element that is read or written.
        unsafe {
            for r in 0..ROWS {
                for v in 0..VECTORS {
                    sums[r][v] = load(simd, strip.start.add(v * width));
                }
                strip.start = strip.start.wrapping_add(strip.start_stride);
            }
            // Depth is at least 1, and a loop that is known to run needs less set-up.
            let mut left = self.depth;
            loop {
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
                if VECTORS == widest::<S>() {
                    prefetch(strip.ahead, 1);
                    strip.ahead = strip.ahead.wrapping_add(strip.ahead_step);
                }
                (a, b, left) = (a.wrapping_add(a_column), b.wrapping_add(self.b_stride), left - 1);
                if left == 0 {
                    break;
                }
            }
            // As in `clamped`, but a ReLU pays for only its own side.
            if self.clamp[0] != NO_CLAMP[0] {
                for r in 0..ROWS {
                    for v in 0..VECTORS {
                        sums[r][v] = S::f32s::splat(simd, self.clamp[0]).max(sums[r][v]);
                    }
                }
            }
            if self.clamp[1] != NO_CLAMP[1] {
                for r in 0..ROWS {
                    for v in 0..VECTORS {
                        sums[r][v] = S::f32s::splat(simd, self.clamp[1]).min(sums[r][v]);
                    }
                }
            }
            for r in 0..ROWS {
                for v in 0..VECTORS {
                    store::<S>(sums[r][v], strip.c.add(v * width));
                }
                strip.c = strip.c.wrapping_add(self.c_stride);
            }
        }
        strip.a = strip.a.wrapping_add(ROWS * a_row);
    }
}

/// The most vectors across a tile. AVX-512 and NEON have 32 registers, and the others 16.
#[inline(always)]
pub(super) const fn widest<S: Simd>() -> usize {
    if lanes::<S>() == 16 || cfg!(target_arch = "aarch64") { 4 } else { 2 }
}

/// Where the next tile of some columns starts.
struct Strip {
    a: *const f32,
    b: *const f32,
    c: *mut f32,
    /// The bias, or `c`.
    start: *const f32,
    start_stride: usize,
    /// What is brought into the cache with each term.
    ahead: *const f32,
    ahead_step: usize,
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

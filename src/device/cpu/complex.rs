//! A vector of complex numbers, held as one vector of real parts and one of imaginary parts.

use std::ops::{Add, Mul, Neg, Sub};

use fearless_simd::prelude::*;
use num_complex::Complex32;

use super::{Isa, with_simd};

/// How many `f32` a vector of `S` holds.
#[inline(always)]
pub(crate) const fn lanes<S: Simd>() -> usize {
    <S::f32s as SimdBase<S>>::LEN
}

/// The sums of neighbouring lanes of `a`, and then of `b`.
#[inline(always)]
pub(crate) fn pair_sums<S: Simd>(a: S::f32s, b: S::f32s) -> S::f32s {
    let (even, odd) = a.deinterleave(b);
    even + odd
}

/// Fills `to` with the first values of `from`, each times `factor`.
pub(crate) fn copy_scaled(isa: Isa, from: &[Complex32], factor: Complex32, to: &mut [Complex32]) {
    #[inline(always)]
    fn body<S: Simd>(simd: S, from: &[Complex32], factor: Complex32, to: &mut [Complex32]) {
        let whole = to.len() / lanes::<S>();
        for at in (0..whole).map(|vector| vector * lanes::<S>()) {
            (Cx::load(simd, &from[at..]) * Cx::splat(simd, factor)).store(&mut to[at..]);
        }
        for at in whole * lanes::<S>()..to.len() {
            to[at] = from[at] * factor;
        }
    }
    with_simd!(isa, simd => body(simd, from, factor, to));
}

/// `Σ a · conj(b)`, over the length of `a`.
pub(crate) fn inner(isa: Isa, a: &[Complex32], b: &[Complex32]) -> Complex32 {
    #[inline(always)]
    fn body<S: Simd>(simd: S, a: &[Complex32], b: &[Complex32]) -> Complex32 {
        let (whole, mut sum) = (a.len() / lanes::<S>(), Cx::zero(simd));
        for at in (0..whole).map(|vector| vector * lanes::<S>()) {
            sum = sum + Cx::load(simd, &a[at..]).mul_conj(Cx::load(simd, &b[at..]));
        }
        let rest = whole * lanes::<S>()..a.len();
        rest.fold(sum.sum(), |sum, at| sum + a[at] * b[at].conj())
    }
    with_simd!(isa, simd => body(simd, a, b))
}

/// One complex number in each lane.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cx<S: Simd> {
    pub(crate) re: S::f32s,
    pub(crate) im: S::f32s,
}

impl<S: Simd> Cx<S> {
    #[inline(always)]
    pub(crate) fn new(re: S::f32s, im: S::f32s) -> Self {
        Self { re, im }
    }

    #[inline(always)]
    pub(crate) fn zero(simd: S) -> Self {
        Self::splat(simd, Complex32::ZERO)
    }

    #[inline(always)]
    pub(crate) fn splat(simd: S, value: Complex32) -> Self {
        Self::new(S::f32s::splat(simd, value.re), S::f32s::splat(simd, value.im))
    }

    /// The first [`lanes`] of `values`.
    #[inline(always)]
    pub(crate) fn load(simd: S, values: &[Complex32]) -> Self {
        let parts: &[f32] = bytemuck::cast_slice(&values[..lanes::<S>()]);
        let (low, high) = parts.split_at(lanes::<S>());
        let (re, im) = S::f32s::from_slice(simd, low).deinterleave(S::f32s::from_slice(simd, high));
        Self { re, im }
    }

    /// Overwrites the first [`lanes`] of `values`.
    #[inline(always)]
    pub(crate) fn store(self, values: &mut [Complex32]) {
        let parts: &mut [f32] = bytemuck::cast_slice_mut(&mut values[..lanes::<S>()]);
        let (low, high) = self.re.interleave(self.im);
        low.store_slice(&mut parts[..lanes::<S>()]);
        high.store_slice(&mut parts[lanes::<S>()..]);
    }

    /// As [`Self::load`], with zeros in the lanes that a short slice does not reach.
    #[inline(always)]
    pub(crate) fn load_partial(simd: S, values: &[Complex32]) -> Self {
        if values.len() >= lanes::<S>() {
            return Self::load(simd, values);
        }
        let mut padded = [Complex32::ZERO; Isa::LANES_MAX];
        padded[..values.len()].copy_from_slice(values);
        Self::load(simd, &padded)
    }

    /// As [`Self::store`], dropping the lanes that a short slice has no room for.
    #[inline(always)]
    pub(crate) fn store_partial(self, values: &mut [Complex32]) {
        if values.len() >= lanes::<S>() {
            return self.store(values);
        }
        let mut padded = [Complex32::ZERO; Isa::LANES_MAX];
        self.store(&mut padded);
        values.copy_from_slice(&padded[..values.len()]);
    }

    #[inline(always)]
    pub(crate) fn load_planar(simd: S, re: &[f32], im: &[f32]) -> Self {
        let lanes = lanes::<S>();
        Self::new(S::f32s::from_slice(simd, &re[..lanes]), S::f32s::from_slice(simd, &im[..lanes]))
    }

    #[inline(always)]
    pub(crate) fn store_planar(self, re: &mut [f32], im: &mut [f32]) {
        self.re.store_slice(&mut re[..lanes::<S>()]);
        self.im.store_slice(&mut im[..lanes::<S>()]);
    }

    #[inline(always)]
    pub(crate) fn conj(self) -> Self {
        Self::new(self.re, -self.im)
    }

    #[inline(always)]
    pub(crate) fn scale(self, factor: S::f32s) -> Self {
        Self::new(self.re * factor, self.im * factor)
    }

    /// `self · factor + sum`, for a real factor.
    #[inline(always)]
    pub(crate) fn scale_add(self, factor: S::f32s, sum: Self) -> Self {
        Self::new(self.re.mul_add(factor, sum.re), self.im.mul_add(factor, sum.im))
    }

    #[inline(always)]
    pub(crate) fn norm_sqr(self) -> S::f32s {
        self.re.mul_add(self.re, self.im * self.im)
    }

    /// `self · conj(other)`.
    #[inline(always)]
    pub(crate) fn mul_conj(self, other: Self) -> Self {
        self * other.conj()
    }

    /// `self · other + sum`.
    #[inline(always)]
    pub(crate) fn mul_add(self, other: Self, sum: Self) -> Self {
        Self::new(
            (-self.im).mul_add(other.im, self.re.mul_add(other.re, sum.re)),
            self.im.mul_add(other.re, self.re.mul_add(other.im, sum.im)),
        )
    }

    /// `self · conj(other) + sum`.
    #[inline(always)]
    pub(crate) fn mul_conj_add(self, other: Self, sum: Self) -> Self {
        Self::new(
            self.im.mul_add(other.im, self.re.mul_add(other.re, sum.re)),
            (-self.re).mul_add(other.im, self.im.mul_add(other.re, sum.im)),
        )
    }

    /// `self` in the lanes of `mask` and zero elsewhere, even where `self` is NaN.
    #[inline(always)]
    pub(crate) fn masked(self, mask: S::mask32s) -> Self {
        let zero = S::f32s::splat(self.re.token(), 0.0);
        Self::new(mask.select(self.re, zero), mask.select(self.im, zero))
    }

    /// As [`pair_sums`].
    #[inline(always)]
    pub(crate) fn pair_sums(self, next: Self) -> Self {
        Self::new(pair_sums::<S>(self.re, next.re), pair_sums::<S>(self.im, next.im))
    }

    /// The sum over the lanes.
    #[inline(always)]
    pub(crate) fn sum(self) -> Complex32 {
        Complex32::new(self.re.reduce_sum(), self.im.reduce_sum())
    }
}

impl<S: Simd> Add for Cx<S> {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self::new(self.re + other.re, self.im + other.im)
    }
}

impl<S: Simd> Sub for Cx<S> {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self::new(self.re - other.re, self.im - other.im)
    }
}

impl<S: Simd> Mul for Cx<S> {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        Self::new(
            self.re.mul_sub(other.re, self.im * other.im),
            self.re.mul_add(other.im, self.im * other.re),
        )
    }
}

impl<S: Simd> Neg for Cx<S> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        Self::new(-self.re, -self.im)
    }
}

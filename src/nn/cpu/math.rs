//! Element-wise functions over slices.

use std::f32::consts::{FRAC_2_SQRT_PI, LN_2, LOG2_E};

use fearless_simd::prelude::*;

use crate::device::cpu::{Isa, lanes, with_simd};
use crate::nn::graph::{Binary, Unary};

/// The sum of `coefficients[k] xᵏ`.
#[inline(always)]
fn polynomial<S: Simd, const N: usize>(simd: S, x: S::f32s, coefficients: [f32; N]) -> S::f32s {
    let mut sum = S::f32s::splat(simd, coefficients[N - 1]);
    for power in (0..N - 1).rev() {
        sum = sum.mul_add(x, coefficients[power]);
    }
    sum
}

/// Adding this leaves the nearest integer, plus f32's exponent bias, in the low bits.
const ROUNDER: f32 = 12_582_912.0 + 127.0;

/// 2ˣ for `x` up to 127, within 3 × 10⁻⁷; it is 0 from −127 down.
#[inline(always)]
pub(super) fn exp2<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    // In this order, a NaN comes through.
    let x = S::f32s::splat(simd, -127.0).max(x);
    let shifted = x + ROUNDER;
    // Interpolated at the Chebyshev points of ±1/2.
    let series = [1.0, LN_2, 0.240_221_07, 0.055_503_57, 0.009_676_03, 0.001_339_09];
    polynomial(simd, x - (shifted - ROUNDER), series) * S::f32s::from_bits(shifted.to_bits() << 23)
}

#[inline(always)]
fn exp<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    let splat = |value| S::f32s::splat(simd, value);
    let x = splat(89.0).min(splat(-104.0).max(x));
    let whole = x.mul_add(LOG2_E, ROUNDER) - ROUNDER;
    // ln 2 in two parts, of which the first multiplies exactly.
    let rest = whole.mul_add(2.121_944_4e-4, whole.mul_add(-355.0 / 512.0, x));
    let series = [1.0, 1.0, 0.5, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0];
    // In two factors, so that the result can reach both ends of the range.
    let half = whole.mul_add(0.5, ROUNDER);
    let other = whole - (half - ROUNDER) + ROUNDER;
    let (half, other) = (half.to_bits() << 23, other.to_bits() << 23);
    polynomial(simd, rest, series) * S::f32s::from_bits(half) * S::f32s::from_bits(other)
}

#[inline(always)]
fn tanh<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    let small = x * polynomial(simd, x * x, [1.0, -1.0 / 3.0, 2.0 / 15.0, -17.0 / 315.0]);
    let large = (exp(simd, x + x) + 1.0).recip().mul_add(-2.0, 1.0);
    x.abs().simd_lt(0.2).select(small, large)
}

/// Within 3 × 10⁻⁷: the Taylor series near 0, and else Abramowitz and Stegun's 7.1.26.
#[inline(always)]
fn erf<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    let series = [1.0, -1.0 / 3.0, 0.1, -1.0 / 42.0, 1.0 / 216.0, -1.0 / 1320.0];
    let small = x * FRAC_2_SQRT_PI * polynomial(simd, x * x, series);
    let t = x.abs().mul_add(0.327_591_1, 1.0).recip();
    let fit = [0.0, 0.254_829_6, -0.284_496_72, 1.421_413_8, -1.453_152_1, 1.061_405_4];
    let large = polynomial(simd, t, fit).mul_add(-exp(simd, -x * x), 1.0).copysign(x);
    x.abs().simd_lt(0.5).select(small, large)
}

/// Replaces each value by `op` of it.
pub(super) fn unary(isa: Isa, op: Unary, values: &mut [f32]) {
    let is_vectorised = matches!(
        op,
        Unary::Abs | Unary::Sqrt | Unary::Exp | Unary::Sigmoid | Unary::Tanh | Unary::Erf
    );
    let whole = if is_vectorised { values.len() / Isa::LANES_MAX * Isa::LANES_MAX } else { 0 };
    let (vectors, rest) = values.split_at_mut(whole);
    with_simd!(isa, simd => unary_vectors(simd, op, vectors));
    rest.iter_mut().for_each(|value| *value = op.apply((*value).into()) as f32);
}

#[inline(always)]
fn unary_vectors<S: Simd>(simd: S, op: Unary, values: &mut [f32]) {
    for chunk in values.chunks_exact_mut(lanes::<S>()) {
        let x = S::f32s::from_slice(simd, chunk);
        let y = match op {
            Unary::Abs => x.abs(),
            Unary::Sqrt => x.sqrt(),
            Unary::Exp => exp(simd, x),
            Unary::Sigmoid => (exp(simd, -x) + 1.0).recip(),
            Unary::Tanh => tanh(simd, x),
            _ => erf(simd, x),
        };
        y.store_slice(chunk);
    }
}

/// Replaces each of `values` by `op` of it and its partner in `others`.
pub(super) fn binary(isa: Isa, op: Binary, values: &mut [f32], others: &[f32]) {
    #[inline(always)]
    fn each(values: &mut [f32], others: &[f32], op: impl Fn(f32, f32) -> f32) {
        for (value, &other) in values.iter_mut().zip(others) {
            *value = op(*value, other);
        }
    }
    with_simd!(isa, _simd => match op {
        Binary::Add => each(values, others, |a, b| a + b),
        Binary::Sub => each(values, others, |a, b| a - b),
        Binary::Mul => each(values, others, |a, b| a * b),
        Binary::Div => each(values, others, |a, b| a / b),
        Binary::Min => each(values, others, |a, b| if (a < b) | a.is_nan() { a } else { b }),
        Binary::Max => each(values, others, |a, b| if (a > b) | a.is_nan() { a } else { b }),
        Binary::Less => each(values, others, |a, b| f32::from(a < b)),
        Binary::Equal => each(values, others, |a, b| f32::from(a == b)),
        _ => each(values, others, |a, b| op.apply(a.into(), b.into()) as f32),
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_vector_functions_match_f64_over_their_whole_range() {
        let steps = (-4000..4000).map(|step| (step as f32 / 700.0).sinh());
        let special = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 88.7, -103.0, 1e-20];
        let inputs: Vec<f32> = special.into_iter().chain(steps).collect();
        for isa in Isa::available() {
            for op in [Unary::Exp, Unary::Sigmoid, Unary::Tanh, Unary::Erf] {
                let mut values = inputs.clone();
                unary(isa, op, &mut values);
                for (&x, got) in inputs.iter().zip(values) {
                    let want = op.apply(x.into()) as f32;
                    let is_near = got == want || (got - want).abs() <= 2e-6 * want.abs() + 1e-38;
                    assert!(
                        is_near || got.is_nan() && want.is_nan(),
                        "{op:?}({x}) = {got}, not {want}"
                    );
                }
            }
        }
    }
}

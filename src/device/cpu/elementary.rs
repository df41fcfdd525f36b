//! Elementary functions of vectors, to the precision of `f32` and over its whole range.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_PI_2, FRAC_PI_4, LN_2, LOG2_E, PI, SQRT_2, TAU};

use fearless_simd::prelude::*;

/// The sum of `coefficients[k] xᵏ`.
#[inline(always)]
pub(crate) fn polynomial<S: Simd, const N: usize>(
    simd: S,
    x: S::f32s,
    coefficients: [f32; N],
) -> S::f32s {
    let mut sum = S::f32s::splat(simd, coefficients[N - 1]);
    for power in (0..N - 1).rev() {
        sum = sum.mul_add(x, coefficients[power]);
    }
    sum
}

/// Adding this leaves the nearest integer, plus f32's exponent bias, in the low bits.
pub(crate) const ROUNDER: f32 = 12_582_912.0 + 127.0;

/// 2ⁿ, from n + [`ROUNDER`].
#[inline(always)]
pub(crate) fn power_of_two<S: Simd>(shifted: S::f32s) -> S::f32s {
    (shifted.bitcast::<S::u32s>() << 23).bitcast()
}

#[inline(always)]
pub(crate) fn exp<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    let splat = |value| S::f32s::splat(simd, value);
    let x = splat(89.0).min(splat(-104.0).max(x));
    let whole = x.mul_add(LOG2_E, ROUNDER) - ROUNDER;
    // ln 2 in two parts, of which the first multiplies exactly.
    let rest = whole.mul_add(2.121_944_4e-4, whole.mul_add(-355.0 / 512.0, x));
    let series = [1.0, 1.0, 0.5, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0];
    // In two factors, so that the result can reach both ends of the range.
    let half = whole.mul_add(0.5, ROUNDER);
    let other = whole - (half - ROUNDER) + ROUNDER;
    polynomial(simd, rest, series) * power_of_two::<S>(half) * power_of_two::<S>(other)
}

/// Within 3 × 10⁻⁷, by the series of the inverse hyperbolic tangent.
#[inline(always)]
pub(crate) fn log<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    let splat = |value| S::f32s::splat(simd, value);
    let is_tiny = x.simd_lt(f32::MIN_POSITIVE);
    let bits = is_tiny.select(x * 16_777_216.0, x).bitcast::<S::i32s>();
    // This leaves a fraction from 1/√2 to √2.
    let exponent = (bits - FRAC_1_SQRT_2.to_bits() as i32) >> 23;
    let fraction: S::f32s = (bits - (exponent << 23)).bitcast();
    let exponent = exponent.to_float::<S::f32s>() - is_tiny.select(splat(24.0), splat(0.0));
    let t = (fraction - 1.0) / (fraction + 1.0);
    let series = polynomial(simd, t * t, [2.0, 2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0]);
    let finite = x.simd_lt(f32::INFINITY).select(exponent.mul_add(LN_2, t * series), x);
    x.simd_gt(0.0).select(finite, x.simd_eq(0.0).select(splat(f32::NEG_INFINITY), splat(f32::NAN)))
}

/// `base` to the power of `exponent`. A negative base gives NaN, unless the exponent is whole.
#[inline(always)]
pub(crate) fn power<S: Simd>(simd: S, base: S::f32s, exponent: S::f32s) -> S::f32s {
    let (one, size) = (S::f32s::splat(simd, 1.0), base.abs());
    let unsigned = size.simd_eq(1.0).select(one, exp(simd, exponent * log(simd, size)));
    let half = exponent * 0.5;
    let whole = half.floor().simd_eq(half).select(unsigned, unsigned.copysign(base));
    let fractional = base.simd_lt(0.0).select(S::f32s::splat(simd, f32::NAN), unsigned);
    exponent.simd_eq(0.0).select(one, exponent.floor().simd_eq(exponent).select(whole, fractional))
}

/// An angle as turns from −1/2 to 1/2, within 10⁻⁷ up to 10⁷ radians.
#[inline(always)]
fn turns<S: Simd>(radians: S::f32s) -> S::f32s {
    // 1/2π in two parts.
    let (high, low) = (0.159_154_94_f32, 6.420_638e-9_f32);
    let rest = radians.mul_add_precise(high, -(radians * high).round_ties_even());
    let turns = radians.mul_add(low, rest);
    turns - turns.round_ties_even()
}

/// The sine of up to a quarter of a turn either way.
#[inline(always)]
fn quarter_sine<S: Simd>(simd: S, turns: S::f32s) -> S::f32s {
    let x = turns * TAU;
    let series =
        [1.0, -1.0 / 6.0, 1.0 / 120.0, -1.0 / 5040.0, 1.0 / 362_880.0, -1.0 / 39_916_800.0];
    x * polynomial(simd, x * x, series)
}

#[inline(always)]
pub(crate) fn sin<S: Simd>(simd: S, radians: S::f32s) -> S::f32s {
    let turns = turns::<S>(radians);
    let mirrored = S::f32s::splat(simd, 0.5).copysign(turns) - turns;
    quarter_sine(simd, turns.abs().simd_gt(0.25).select(mirrored, turns))
}

#[inline(always)]
pub(crate) fn cos<S: Simd>(simd: S, radians: S::f32s) -> S::f32s {
    quarter_sine(simd, -turns::<S>(radians).abs() + 0.25)
}

/// The angle of the point (`x`, `y`), from −π to π.
#[inline(always)]
pub(crate) fn atan2<S: Simd>(simd: S, y: S::f32s, x: S::f32s) -> S::f32s {
    let (zero, one) = (S::f32s::splat(simd, 0.0), S::f32s::splat(simd, 1.0));
    let (across, along) = (y.abs(), x.abs());
    let is_steep = across.simd_gt(along);
    let slope = is_steep.select(along, across) / is_steep.select(across, along);
    let slope = across.simd_eq(along).select(along.simd_eq(0.0).select(zero, one), slope);
    // Past π/8, the angle is measured from the diagonal.
    let is_far = slope.simd_gt(SQRT_2 - 1.0);
    let t = is_far.select((slope - 1.0) / (slope + 1.0), slope);
    let series =
        [1.0, -1.0 / 3.0, 0.2, -1.0 / 7.0, 1.0 / 9.0, -1.0 / 11.0, 1.0 / 13.0, -1.0 / 15.0];
    let near = t * polynomial(simd, t * t, series);
    let octant = is_far.select(near + FRAC_PI_4, near);
    let quadrant = is_steep.select(-octant + FRAC_PI_2, octant);
    one.copysign(x).simd_lt(0.0).select(-quadrant + PI, quadrant).copysign(y)
}

/// `√(x² + y²)`, even where the squares would leave the range.
#[inline(always)]
pub(crate) fn hypot<S: Simd>(simd: S, x: S::f32s, y: S::f32s) -> S::f32s {
    const SHIFT: f32 = (1u128 << 90) as f32;
    let size = x.abs() + y.abs();
    let raised = size.simd_lt(1e-15).select(S::f32s::splat(simd, SHIFT), S::f32s::splat(simd, 1.0));
    let scale = size.simd_gt(1e15).select(S::f32s::splat(simd, 1.0 / SHIFT), raised);
    let (re, im) = (x * scale, y * scale);
    let infinity = S::f32s::splat(simd, f32::INFINITY);
    (x.is_infinite() | y.is_infinite()).select(infinity, re.mul_add(re, im * im).sqrt() / scale)
}

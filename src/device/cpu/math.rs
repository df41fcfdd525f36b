//! Elementary functions of vectors over narrow ranges, for inner loops. `elementary` has the whole
//! range, at more cost.

use fearless_simd::prelude::*;

/// `eˣ` for `x ≤ 0`, to within 10⁻⁵: a series for `x / 32`, squared five times.
#[inline(always)]
pub(crate) fn exp<S: Simd>(x: S::f32s) -> S::f32s {
    let small = (x * (1.0 / 32.0)).max(-1.0);
    let mut power = S::f32s::splat(x.token(), 1.0 / 720.0);
    for coefficient in [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
        power = power.mul_add(small, coefficient);
    }
    for _ in 0..5 {
        power *= power;
    }
    power
}

/// `ln x` for `x` from 1/8 to 8, to within 10⁻⁶: `8 atanh z`, where `z` comes from the fourth root.
#[inline(always)]
pub(crate) fn ln<S: Simd>(x: S::f32s) -> S::f32s {
    let root = x.sqrt().sqrt();
    let z = (root - 1.0) / (root + 1.0);
    let mut series = S::f32s::splat(x.token(), 8.0 / 9.0);
    for coefficient in [8.0 / 7.0, 8.0 / 5.0, 8.0 / 3.0, 8.0] {
        series = series.mul_add(z * z, coefficient);
    }
    series * z
}

/// `atan2(across, along)` for `across ≥ 0`, to within 10⁻⁶: the angle is halved three times, and a
/// series does the rest.
#[inline(always)]
pub(crate) fn angle_between<S: Simd>(across: S::f32s, along: S::f32s) -> S::f32s {
    let mut run = along.abs() + 1e-18;
    for _ in 0..3 {
        run += run.mul_add(run, across * across).sqrt();
    }
    let slope = across / run;
    let mut series = S::f32s::splat(slope.token(), -8.0 / 7.0);
    for coefficient in [8.0 / 5.0, -8.0 / 3.0, 8.0] {
        series = series.mul_add(slope * slope, coefficient);
    }
    along.simd_lt(0.0).select(-series * slope + std::f32::consts::PI, series * slope)
}

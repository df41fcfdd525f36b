//! Points on the unit circle, a vector at a time.

use fearless_simd::prelude::*;

use super::{Cx, Isa, lanes};

/// 0, 1, 2 and so on.
#[inline(always)]
pub(crate) fn ramp<S: Simd>(simd: S) -> S::f32s {
    const RAMP: [f32; Isa::LANES_MAX] =
        [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
    S::f32s::from_slice(simd, &RAMP[..lanes::<S>()])
}

/// `exp(2πj · turns)`, to within 10⁻⁵ for fewer than 2²² turns.
#[inline(always)]
pub(crate) fn phasors<S: Simd>(turns: S::f32s) -> Cx<S> {
    let (cosine, sine) = cos_sin(turns);
    Cx::new(cosine, sine)
}

/// As [`phasors`], for a vector of any width.
#[inline(always)]
pub(crate) fn cos_sin<S: Simd, V: SimdFloat<S, Element = f32>>(turns: V) -> (V, V) {
    // Adding and taking away 1.5 · 2²³ rounds, which SSE2 has no instruction for.
    let x = turns - ((turns + 12_582_912.0) - 12_582_912.0);
    let square = x * x;
    let simd = turns.token();
    let mut sine = square.mul_add(V::splat(simd, SINE[0]), V::splat(simd, SINE[1]));
    let mut cosine = square.mul_add(V::splat(simd, COSINE[0]), V::splat(simd, COSINE[1]));
    for term in 2..SINE.len() {
        sine = sine.mul_add(square, V::splat(simd, SINE[term]));
        cosine = cosine.mul_add(square, V::splat(simd, COSINE[term]));
    }
    (cosine, sine * x)
}

// Least-squares fits at Chebyshev nodes over half a turn each way, highest power first.
#[allow(clippy::approx_constant)]
const SINE: [f32; 6] = [-12.26886, 41.203743, -76.57969, 81.59614, -41.34142, 6.2831826];
const COSINE: [f32; 6] = [-21.071106, 58.790493, -85.27162, 64.92866, -19.738981, 0.9999992];

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::cpu::with_simd;

    #[test]
    fn phasors_are_exact_to_five_digits() {
        for (isa, step) in Isa::available().flat_map(|isa| (-999..999).map(move |n| (isa, n))) {
            let turns = step as f32 * 0.0031;
            let got =
                with_simd!(isa, simd => cos_sin(fearless_simd::f32x4::splat(simd, turns)).0[0]);
            let sine =
                with_simd!(isa, simd => cos_sin(fearless_simd::f32x4::splat(simd, turns)).1[0]);
            let want = (std::f64::consts::TAU * f64::from(turns)).sin_cos();
            assert!((f64::from(got) - want.1).hypot(f64::from(sine) - want.0) < 1e-5, "{turns}");
        }
    }
}

//! Each function and conversion, against f64.

use num_complex::{Complex, Complex32, Complex64};

use super::{results, table};
use crate::ops::math::{Expr, Math, complex};
use crate::pipeline::Tensor;
use crate::testing::{gaussians, widen};

type RealCase = (&'static str, fn(Tensor<f32>, Tensor<f32>) -> Expr<f32>, fn(f64, f64) -> f64);
type ComplexCase = (
    &'static str,
    fn(Tensor<Complex32>, Tensor<Complex32>) -> Expr<Complex32>,
    fn(Complex64, Complex64) -> Complex64,
);

#[test]
fn real_functions_match_f64_at_ordinary_and_special_values() {
    let mut values = vec![0.0, -0.0, 1.0, -1.0, 2.0, -3.0, 0.5, 2.5, 1e-30, -3e25, 123_456.7];
    values.extend([f32::INFINITY, f32::NEG_INFINITY, f32::NAN]);
    values.extend((-30..30).map(|step| (step as f32 * 0.11).sinh()));
    // Each with the size below which its error is absolute.
    let cases: [(RealCase, f64); 14] = [
        (("exp", |x, _| x.exp(), |x, _| x.exp()), 1e-30),
        (("log10", |x, _| x.log10(), |x, _| x.log10()), 1e-30),
        (("sqrt", |x, _| x.sqrt(), |x, _| x.sqrt()), 1e-30),
        (("sin", |x, _| x.clamp(-1e7, 1e7).sin(), |x, _| x.clamp(-1e7, 1e7).sin()), 0.5),
        (("cos", |x, _| x.clamp(-1e7, 1e7).cos(), |x, _| x.clamp(-1e7, 1e7).cos()), 0.5),
        (("round", |x, _| x.round(), |x, _| x.round_ties_even()), 0.0),
        (("arg", |x, y| complex(x, y).arg(), |x, y| y.atan2(x)), 1e-30),
        (("abs", |x, y| complex(x, y).abs(), |x, y| x.hypot(y)), 0.0),
        (("less", |x, y| x.less(y), |x, y| (x < y).into()), 0.0),
        (("greater", |x, y| x.greater(y), |x, y| (x > y).into()), 0.0),
        (("at most", |x, y| x.less_equal(y), |x, y| (x <= y).into()), 0.0),
        (("at least", |x, y| x.greater_equal(y), |x, y| (x >= y).into()), 0.0),
        (("differs", |x, y| x.not_equal(y), |x, y| (x != y).into()), 0.0),
        (
            ("power", |x, y| x.clamp(-99.0, 99.0).powf(y), |x, y| x.clamp(-99.0, 99.0).powf(y)),
            1e-30,
        ),
    ];
    for ((name, write, reference), floor) in cases {
        let all = results(|planner| {
            let row = table(planner, &[values.len()], &values)?;
            let shape = [values.len(); 2];
            Ok(write(row.reshape(&[values.len(), 1])?.broadcast(&shape)?, row))
        });
        for (at, &got) in all.iter().flat_map(|got| got.iter().enumerate()) {
            let (x, y) = (values[at / values.len()], values[at % values.len()]);
            let want = reference(x.into(), y.into());
            let share = if name == "power" { 2e-5 } else { 1e-6 };
            let is_near = (f64::from(got) - want).abs() <= share * want.abs().max(floor);
            let is_same = got == want as f32 || got.is_nan() && want.is_nan();
            assert!(is_same || is_near && want.is_finite(), "{name}({x}, {y}) = {got}, not {want}");
        }
    }
}

#[test]
fn complex_functions_match_f64() {
    let values = gaussians(&mut fastrand::Rng::with_seed(4), 2 * 700);
    let cases: [ComplexCase; 9] = [
        ("exp", |a, _| a.exp(), |a, _| a.exp()),
        ("ln", |a, _| a.ln(), |a, _| a.ln()),
        ("log10", |a, _| a.log10(), |a, _| a.log10()),
        ("sqrt", |a, _| a.sqrt(), |a, _| a.sqrt()),
        ("square", |a, _| a.powf(2.0), |a, _| a * a),
        ("power", |a, b| a.powf(b.re()), |a, b| a.powf(b.re)),
        ("phasor", |a, _| a.im().phasor(), |a, _| Complex64::cis(a.im)),
        ("tiny quotient", |a, b| (a * 1e-25) / (b * 1e-25), |a, b| a / b),
        ("numbers first", |a, b| Complex32::I * a - 2.0 / b, |a, b| Complex64::I * a - 2.0 / b),
    ];
    let wide = widen(&values);
    for (name, write, reference) in cases {
        let all = results(|planner| {
            let pairs = table(planner, &[700, 2], &values)?;
            Ok(write(pairs.index(1, 0)?, pairs.index(1, 1)?))
        });
        for (got, pair) in all.iter().flat_map(|got| widen(got).into_iter().zip(wide.chunks(2))) {
            let want = reference(pair[0], pair[1]);
            assert!((got - want).norm() < 3e-6 * want.norm().max(1.0), "{name}{pair:?} = {got}");
        }
    }
}

#[test]
fn integers_are_rounded_and_saturate() {
    let values = [0.5, 1.5, -2.5, 200.7, -200.0, 7e4, -7e4, 1e30, f32::NAN].repeat(5);
    macro_rules! check {
        ($($type:ty),*) => {$(
            let want = Vec::from_iter(values.iter().map(|it| it.round_ties_even() as $type));
            for got in results(|it| Ok(table(it, &[45], &values)?.cast::<$type>())) {
                assert_eq!(got, want);
            }
            let floats = Vec::from_iter(want.iter().map(|&it| it as f32));
            let inside = results(|it| Ok(table(it, &[45], &values)?.cast::<$type>() * 1.0));
            let loaded = results(|it| Ok(table(it, &[45], &want)?.cast::<f32>()));
            assert!(inside.iter().chain(&loaded).all(|got| *got == floats), "{inside:?} {loaded:?}");
        )*};
    }
    check!(u8, i8, u16, i16, u32, i32, u64, i64);

    let samples = Vec::from_iter((-20..20).map(|n| Complex::new(n * 21, 1 - n * 8)));
    let halve = |part: i16| (f32::from(part) / 2.0).round_ties_even() as i8;
    let want = Vec::from_iter(samples.iter().map(|it| Complex::new(halve(it.re), halve(-it.im))));
    for got in results(|it| Ok((table(it, &[40], &samples)?.conj() / 2.0).cast::<Complex<i8>>())) {
        assert_eq!(got, want);
    }
}
